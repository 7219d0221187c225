"""Pack an exported language model with its tokenizer and the AQLM kernels."""

from pathlib import Path
from typing import Any

import torch

from opsmith import pte
from opsmith.aqlm.deployment import Program
from opsmith.aqlm.deployment.runner.tokenizer import prompts, tokenizer_json
from opsmith.aqlm.deployment.runner.turns import turns_of
from opsmith.model.self_test import keep_call
from opsmith.pack.contents import copied, self_test_files
from opsmith.pack.packing import PackError, Place, scratch_folder, write_once_proven
from opsmith.pack.rendering import Frame
from opsmith.pack.runtime import Runtime
from opsmith.scaffold import ScaffoldError
from opsmith.scaffold.files import require_empty
from opsmith.system.paths import cpp_dir

_PACKAGE = "aqlm"
_KERNEL_SOURCES = ("CMakeLists.txt", "core", "decoder", "executorch", "generator")
# With precision="fast", each instruction set rounds in its own way, and so reads other
# unlikely tokens' logits roughly. So this is of their root mean square, not of each.
_TOLERANCE = 0.2


def pack_language_model(
    program: Place, out: Place, *, system: str | None = None
) -> tuple[str, ...]:
    """Write a folder that an app builds with CMake alone, whole or not at all.

    :param program: What :func:`~opsmith.aqlm.deployment.export` wrote with ``llm_runner``.
    :param out: A folder that is new or empty.
    :param system: Standing instructions, in place of the chat template's own.
    :returns: The paths in the folder.
    """
    try:
        return _pack(Path(program).expanduser(), Path(out).expanduser(), system)
    except ScaffoldError as error:
        raise PackError(str(error)) from None


def _pack(file: Path, out: Path, system: str | None) -> tuple[str, ...]:
    require_empty(out)
    program, methods = Program(file), pte.describe(file)
    if "enable_dynamic_shape" not in methods:
        raise PackError(
            f"ExecuTorch's LLM runner cannot run {file}. Export it with --llm-runner."
        )
    forward, tokenizer = methods["forward"], program.tokenizer
    files = {
        "model.pte": file,
        "tokenizer.json": tokenizer_json(tokenizer, file),
        "selftest/texts.txt": _stored_texts(tokenizer),
        **copied(cpp_dir("aqlm"), "kernels/", *_KERNEL_SOURCES),
        **copied(cpp_dir("common"), "common/", "cmake", "support"),
        **copied(cpp_dir("pack") / "language_model"),
    }
    frame = _frame(program, forward, system)
    tokens = tokenizer.encode("The sky is blue")[: program.context]
    inputs = (torch.tensor([tokens]), torch.tensor([0]))
    with scratch_folder() as name:
        logits = program.feed(tokens, 0)[None]
        noise = {
            len(forward.outputs) - 1: _TOLERANCE * float(logits.square().mean().sqrt())
        }
        keep_call(forward, inputs, [logits], _TOLERANCE, Path(name), noise)
        return write_once_proven(frame, files | self_test_files(Path(name)), out)


def _frame(program: Program, forward: pte.Method, system: str | None) -> Frame:
    tokenizer = program.tokenizer
    special = [
        n for n, token in tokenizer.added_tokens_decoder.items() if token.special
    ]
    facts = {
        "turns": turns_of(tokenizer, system),
        "context": program.context,
        "ends": [tokenizer.decode([n]) for n in program.end_tokens if n >= 0],
        "special": [tokenizer.decode([n]) for n in special],
    }
    own = [name for name in forward.operators if name.startswith("opsmith")]
    runtime = Runtime.of(forward.operators, own, forward.delegates, is_for_text=True)
    return Frame(_PACKAGE, runtime, True, "language_model.md", facts)


def _stored_texts(tokenizer: Any) -> str:
    """cpp/pack/language_model/selftest/text.cpp is the other end."""

    def stored(text: str) -> str:
        tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return f"{' '.join(map(str, tokens))}\n{len(text.encode())}\n{text}\n"

    return "".join(map(stored, prompts(tokenizer)))

"""Pack an exported language model with its tokenizer and the AQLM kernels."""

from pathlib import Path

import torch

from opsmith import pte
from opsmith.aqlm.deployment import Program
from opsmith.aqlm.deployment.bundle import tokenizer_json
from opsmith.model.self_test import keep_call, needs_of
from opsmith.pack.contents import frame
from opsmith.pack.packing import (
    PackError,
    Place,
    scratch_folder,
    self_test_files,
    write_once_proven,
)
from opsmith.scaffold import ScaffoldError
from opsmith.scaffold.files import require_empty, without_markers
from opsmith.system.paths import cpp_dir
from opsmith.system.transaction import Content

_PACKAGE = "aqlm"
_SOURCES = {
    "kernels": (
        "aqlm",
        ("CMakeLists.txt", "core", "decoder", "executorch", "generator"),
    ),
    "common": ("common", ("cmake", "support")),
}
# With precision="fast", each instruction set rounds its tables in its own way.
_TOLERANCE = 0.2


def pack_language_model(program: Place, out: Place) -> tuple[str, ...]:
    """Write a folder that an app builds with CMake alone, whole or not at all.

    :param program: What :func:`~opsmith.aqlm.deployment.export` wrote with ``llm_runner``.
    :param out: A folder that is new or empty.
    :returns: The paths in the folder.
    """
    try:
        return _pack(Path(program).expanduser(), Path(out).expanduser())
    except ScaffoldError as error:
        raise PackError(str(error)) from None


def _pack(file: Path, out: Path) -> tuple[str, ...]:
    require_empty(out)
    program, methods = Program(file), pte.describe(file)
    if "enable_dynamic_shape" not in methods:
        raise PackError(
            f"ExecuTorch's LLM runner cannot run {file}. Export it with --llm-runner."
        )
    forward = methods["forward"]
    built_in = [name for name in forward.operators if not name.startswith("opsmith")]
    files = frame(_PACKAGE, {}, needs_of(forward, built_in)) | _sources()
    files["README.md"] = str(files["README.md"]) + (
        cpp_dir("pack") / "language_model.md"
    ).read_text(encoding="utf-8")
    files["tokenizer.json"] = tokenizer_json(program.tokenizer, file)
    files["model.pte"] = file
    tokens = program.tokenizer.encode("The sky is blue")[: program.context]
    inputs = (torch.tensor([tokens]), torch.tensor([0]))
    with scratch_folder() as name:
        keep_call(
            forward, inputs, [program.feed(tokens, 0)[None]], _TOLERANCE, Path(name)
        )
        files |= self_test_files(Path(name))
        write_once_proven(files, _PACKAGE, out)
    return tuple(files)


def _sources() -> dict[str, Content]:
    texts = {}
    for folder, (origin, entries) in _SOURCES.items():
        root = cpp_dir(origin)
        for file in filter(Path.is_file, sorted(root.rglob("*"))):
            if (name := file.relative_to(root)).parts[0] in entries:
                texts[f"{folder}/{name.as_posix()}"] = file.read_text(encoding="utf-8")
    return {**without_markers(texts)}

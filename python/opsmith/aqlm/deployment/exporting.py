"""From an AQLM checkpoint to an ExecuTorch program's file."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch

from opsmith.aqlm.deployment.bundle import pack_tokenizer
from opsmith.aqlm.deployment.comparing import faithful_decoder
from opsmith.aqlm.deployment.lowering import lower
from opsmith.aqlm.deployment.runner.tokenizer import tokenizer_json
from opsmith.aqlm.deployment.runner.trial import Trial
from opsmith.aqlm.hub import load, locate
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.errors import blaming
from opsmith.aqlm.hub.families import end_tokens, longest_text
from opsmith.aqlm.hub.locating import Source
from opsmith.aqlm.hub.tokenizer import load_tokenizer_if_any
from opsmith.aqlm.layer.linear import require_precision
from opsmith.errors import OpsmithError
from opsmith.system.processes import postponing_termination

#: The version of a program's methods, and of the ``opsmith_decoder`` operators.
FORMAT = 3

_USUAL_CONTEXT = 2048
# The linear kernel decodes its weights once for this many tokens.
_CHUNK = 128
_CACHE_DTYPES = {32: torch.float32, 16: torch.float16}


def export(
    checkpoint: Source,
    out: Source,
    *,
    context: int | None = None,
    precision: str = "fast",
    embedding_bits: int = 8,
    cache_bits: int = 32,
    llm_runner: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a ``.pte`` that holds the model, room for its KV cache and its tokenizer.

    The model is first compared with transformers' own, and refused if they differ.

    :param checkpoint: A folder, or ``owner/model`` on the Hugging Face hub.
    :param out: The file to write. It appears only once it is complete.
    :param context: The most tokens in a text. The default is the model's, up to 2,048.
    :param precision: As for :meth:`~opsmith.aqlm.AQLMLinear.from_codes`. With
        ``"fast"``, the logits of unlikely tokens are also rougher.
    :param embedding_bits: 8 or 4, for the embedding and the head.
    :param cache_bits: 32 or 16, for the KV cache.
    :param llm_runner: Whether to write the program for ExecuTorch's LLM runner, and
        beside ``NAME.pte`` the ``NAME.tokenizer.json`` that it needs. That file and the
        lowered program are then run, and compared with transformers' too.
    :param overwrite: Whether ``out`` may exist.
    :returns: The file.
    """
    if embedding_bits not in (4, 8):
        raise OpsmithError(f"embedding_bits must be 8 or 4, got {embedding_bits!r}.")
    if cache_bits not in _CACHE_DTYPES:
        raise OpsmithError(f"cache_bits must be 32 or 16, got {cache_bits!r}.")
    require_precision(precision)
    out = Path(out).expanduser()
    _check_destination(out, overwrite)
    if llm_runner:
        _check_destination(tokenizer_file(out), overwrite)
    folder = locate(checkpoint, weights=False)
    config = Config.read(folder)
    longest = longest_text(config.architecture())
    context = min(longest, _USUAL_CONTEXT) if context is None else context
    if not 2 <= context <= longest:
        raise OpsmithError(f"The context must be 2 to {longest} tokens, got {context}.")
    tokenizer = load_tokenizer_if_any(checkpoint)
    writers: dict[Path, Callable[[BinaryIO], object]] = {}
    if llm_runner:
        text = tokenizer_json(tokenizer, checkpoint)
        writers[tokenizer_file(out)] = lambda file: file.write(text.encode())

    model = load(checkpoint)
    facts: dict[str, Any] = {
        "get_opsmith_format": FORMAT,
        "get_max_context_len": context,
        "get_max_seq_len": min(_CHUNK, context),
        "get_vocab_size": model.config.vocab_size,
        # A method must return something, and no token is -1.
        "get_eos_ids": end_tokens(model, tokenizer) or [-1],
    }
    if tokenizer is not None:
        facts["get_tokenizer"] = pack_tokenizer(folder)
    if llm_runner:
        # To that runner, a shorter piece would mean a ring buffer that never fills.
        facts |= {"get_max_seq_len": context, "enable_dynamic_shape": True}
        if tokenizer is not None and tokenizer.bos_token_id is not None:
            facts["get_bos_id"] = tokenizer.bos_token_id
    decoder = faithful_decoder(model, config, context, embedding_bits)
    cache = _CACHE_DTYPES[cache_bits]
    checks = (
        {out: Trial(model, context, precision, cache).require_same}
        if llm_runner
        else {}
    )
    del model
    decoder.replace_caches(cache)
    writers[out] = lower(decoder, facts, precision, batched=llm_runner).write_to_file
    del decoder
    _write_together(writers, checks, overwrite)
    return out


def tokenizer_file(program: Path) -> Path:
    return program.with_suffix(".tokenizer.json")


def _write_together(
    writers: dict[Path, Callable[[BinaryIO], object]],
    checks: Mapping[Path, Callable[[Path], None]],
    overwrite: bool,
) -> None:
    """Use ``writers`` up, so that their memory is free before a draft is checked."""
    drafts = {
        out: out.resolve().with_name(f".opsmith-{os.getpid()}-{number}.partial")
        for number, out in enumerate(writers)
    }
    with postponing_termination():
        try:
            for out in drafts:
                with (
                    blaming(f"{out} cannot be written"),
                    drafts[out].open("wb") as file,
                ):
                    writers.pop(out)(file)
                    file.flush()
                    os.fsync(file.fileno())
            for out, check in checks.items():
                check(drafts[out])
            for out in drafts:
                _check_destination(out, overwrite)
            for out, draft in drafts.items():
                with blaming(f"{out} cannot be written"):
                    if out.exists():
                        shutil.copymode(out, draft)
                    draft.replace(out.resolve())
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)


def _check_destination(out: Path, overwrite: bool) -> None:
    with blaming(f"{out} cannot be written"):
        folder = out.resolve().parent
        if out.exists() and not out.is_file():
            raise OpsmithError(f"{out} is not a file. Name one, such as model.pte.")
        if out.exists() and not overwrite:
            raise OpsmithError(f"{out} exists. Pass --overwrite to replace it.")
        if not folder.is_dir():
            raise OpsmithError(
                f"There is no folder {out.parent} to write {out.name} in."
            )
        if not os.access(folder, os.W_OK):
            raise OpsmithError(f"{out} cannot be written: its folder is read-only.")

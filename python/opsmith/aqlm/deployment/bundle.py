"""A tokenizer's files as one tensor, so that a ``.pte`` is all that ``chat`` needs."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from opsmith.aqlm.hub import files, load_tokenizer
from opsmith.aqlm.hub.errors import blaming

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_OLDER_FORMS = ("vocab.json", "merges.txt", "tokenizer.model")


def pack_tokenizer(folder: Path) -> torch.Tensor:
    """Return the bytes of a zip archive."""
    unwanted = _OLDER_FORMS if (folder / "tokenizer.json").exists() else ()
    patterns = [
        p for p in (files.CONFIG, *files.TOKENIZER_PATTERNS) if p not in unwanted
    ]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file in sorted(file for each in patterns for file in folder.glob(each)):
            # A ZipInfo has a fixed date, so the same model gives the same bytes.
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            archive.writestr(entry, files.plain_bytes(file), zipfile.ZIP_DEFLATED)
    return torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)


def unpack_tokenizer(bundle: torch.Tensor, origin: Path) -> "PreTrainedTokenizerBase":
    with tempfile.TemporaryDirectory() as folder:
        with (
            blaming(f"The tokenizer in {origin} is damaged"),
            zipfile.ZipFile(io.BytesIO(bundle.numpy().tobytes())) as archive,
        ):
            archive.extractall(folder)
        return load_tokenizer(folder)

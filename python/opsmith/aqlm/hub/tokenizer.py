"""Load a checkpoint's tokenizer, or copy it to another checkpoint."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from opsmith.aqlm.hub import files
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.errors import CheckpointError, blaming
from opsmith.aqlm.hub.locating import Source, locate

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def load_tokenizer(path_or_hub_name: Source) -> "PreTrainedTokenizerBase":
    """Open a model's tokenizer, with its chat template if it has one."""
    folder = locate(path_or_hub_name, weights=False)
    from transformers import AutoTokenizer

    # Given no vocabulary, transformers makes up an empty one.
    if not _has_vocabulary(folder):
        raise CheckpointError(
            f"{path_or_hub_name} has no tokenizer: none of "
            f"{', '.join(files.VOCABULARIES)} is there."
        )
    architecture = Config.read(folder).architecture()
    # transformers corrects the tokenizers of some models, which it knows by name.
    architecture.name_or_path = str(path_or_hub_name)
    with (
        tempfile.TemporaryDirectory() as plain,
        blaming(f"The tokenizer of {path_or_hub_name} cannot be loaded"),
    ):
        copy_tokenizer(folder, Path(plain))
        (Path(plain) / files.CONFIG).write_bytes(
            files.plain_bytes(folder / files.CONFIG)
        )
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
            plain, config=architecture, trust_remote_code=False, local_files_only=True
        )
    tokenizer.name_or_path = str(folder)
    return tokenizer


def load_tokenizer_if_any(path_or_hub_name: Source) -> "PreTrainedTokenizerBase | None":
    has_one = _has_vocabulary(locate(path_or_hub_name, weights=False))
    return load_tokenizer(path_or_hub_name) if has_one else None


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / name).is_file() for name in files.VOCABULARIES)


def copy_tokenizer(source: Path, destination: Path) -> None:
    """Copy the tokenizer's files, in the one encoding that transformers reads."""
    for pattern in files.TOKENIZER_PATTERNS:
        for file in source.glob(pattern):
            if file.suffix == ".json":
                files.read_json(file)  # Upstream's error would not name the file.
            copy = destination / file.relative_to(source)
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(files.plain_bytes(file))

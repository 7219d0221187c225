"""The names of a checkpoint's files, and how its small ones are read and written."""

import json
from pathlib import Path
from typing import Any

from opsmith.aqlm.hub.errors import CheckpointError, blaming

CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
WEIGHTS = "model.safetensors"
SHARD_INDEX = "model.safetensors.index.json"
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
TOKENIZER_PATTERNS = (
    *VOCABULARIES,
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
)


def read_json(file: Path) -> dict[str, Any]:
    """Read a JSON object, in whichever Unicode encoding an editor left it."""
    with blaming(f"{file} cannot be read"):
        data = file.read_bytes()
    with blaming(f"{file} is not valid JSON"):
        document = json.loads(data)
    if not isinstance(document, dict):
        raise CheckpointError(f"{file} must hold a JSON object.")
    return document


def write_json(file: Path, document: dict[str, Any]) -> None:
    file.write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")


def plain_bytes(file: Path) -> bytes:
    """Return a file's content, with text as transformers needs it: UTF-8, no BOM."""
    with blaming(f"{file} cannot be read"):
        data = file.read_bytes()
        if file.suffix == ".model":
            return data
        encoding = json.detect_encoding(data) if file.suffix == ".json" else "utf-8-sig"
        return data.decode(encoding).replace("\r\n", "\n").encode()

"""opsmith.lock: what `sync` last wrote, and what it worked out about each operator."""

import codecs
import dataclasses
import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FILE_NAME = "opsmith.lock"
FORMAT = 3


@dataclass(frozen=True)
class Lock:
    #: The digest of each file as it was written: glue, and first drafts of the author's.
    generated: dict[str, str] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    #: In the order of opsmith.toml. Each has its entry's digest, and what follows from it.
    operators: list[dict[str, Any]] = field(default_factory=list)
    format: int = FORMAT
    #: The keys of [model] that the generated lowering follows.
    recipe: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        table = {"format": self.format} | dataclasses.asdict(self)
        return json.dumps(table, indent=2) + "\n"


def content_digest(content: bytes) -> str:
    """Hash a file. Its line ends and a byte order mark are all that is not an edit."""
    lines = re.sub(rb"\r\n?", b"\n", content.removeprefix(codecs.BOM_UTF8))
    return hashlib.sha256(lines).hexdigest()[:16]


def is_first_draft(folder: Path, name: str) -> bool:
    """Tell whether one of the author's files is still as it was generated."""
    file, drafts = folder / name, read_lock(folder).drafts
    return file.is_file() and drafts.get(name) == content_digest(file.read_bytes())


def edited_glue(folder: Path, endings: tuple[str, ...]) -> str:
    """Name a generated file with one of these endings that is no longer as it was written."""
    for name, digest in read_lock(folder).generated.items():
        file = folder / name
        is_wanted = name.endswith(endings) and file.is_file()
        if is_wanted and content_digest(file.read_bytes()) != digest:
            return name
    return ""


def read_lock(folder: Path) -> Lock:
    """Read a project's lock. One that is missing or damaged knows nothing.

    :raises ValueError: A later release wrote it.
    """
    try:
        table = json.loads((folder / FILE_NAME).read_bytes())
        version = table["format"]
        if version in range(1, FORMAT + 1):
            return Lock(
                dict(table["generated"]),
                dict(table["drafts"]),
                [dict(operator) for operator in table["operators"]],
                version,
                dict(table.get("recipe", {})),
            )
    except (OSError, ValueError, KeyError, TypeError):
        return Lock()
    raise ValueError(
        f"its {FILE_NAME} has format {version!r}, and this Opsmith reads formats 1 to {FORMAT}."
    )

"""opsmith.lock: what `sync` last wrote, and what it worked out about each operator."""

import codecs
import dataclasses
import hashlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith.system.digests import value_digest
from opsmith.system.text import with_unix_line_ends

FILE_NAME = "opsmith.lock"
FORMAT = 2

_BLANKS_AND_MARKERS = re.compile(
    r"^[ \t]*(?://|#) (?:begin|end): \S+$|\s|\ufeff", re.MULTILINE
)


@dataclass(frozen=True)
class Lock:
    #: The digest of each file as it was written: glue, and first drafts of the author's.
    generated: dict[str, str] = field(default_factory=dict)
    drafts: dict[str, str] = field(default_factory=dict)
    #: In the order of opsmith.toml. Each has its entry's digest, and what follows from it.
    operators: list[dict[str, Any]] = field(default_factory=list)
    #: Format 1 differs only in that its files have loose digests.
    format: int = FORMAT

    def __str__(self) -> str:
        table = {"format": self.format} | dataclasses.asdict(self)
        return json.dumps(table, indent=2) + "\n"


def content_digest(content: bytes) -> str:
    """Hash a file. Its line ends and a byte order mark are all that is not an edit."""
    lines = re.sub(rb"\r\n?", b"\n", content.removeprefix(codecs.BOM_UTF8))
    return hashlib.sha256(lines).hexdigest()[:16]


def loose_digest(content: bytes) -> str:
    """Hash a file as format 1 did, which cannot show an edit to white space."""
    text = with_unix_line_ends(content.decode(errors="replace"))
    return value_digest(_BLANKS_AND_MARKERS.sub("", text))


def is_first_draft(folder: Path, name: str) -> bool:
    """Tell whether one of the author's files is still as it was generated."""
    file, lock = folder / name, read_lock(folder)
    digest = content_digest if lock.format == FORMAT else loose_digest
    return file.is_file() and lock.drafts.get(name) == digest(file.read_bytes())


def read_lock(folder: Path) -> Lock:
    """Read a project's lock. One that is missing or damaged knows nothing.

    :raises ValueError: A later release wrote it.
    """
    try:
        table = json.loads((folder / FILE_NAME).read_bytes())
        version = table["format"]
        if version in (1, FORMAT):
            return Lock(
                dict(table["generated"]),
                dict(table["drafts"]),
                [dict(operator) for operator in table["operators"]],
                version,
            )
    except (OSError, ValueError, KeyError, TypeError):
        return Lock()
    raise ValueError(
        f"its {FILE_NAME} has format {version!r}, and this Opsmith reads formats 1 to {FORMAT}."
    )

"""Which files in a project's folder belong to it."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from opsmith.errors import OpsmithError
from opsmith.project import names

#: Where a file goes that is overwritten though it may hold an edit.
BACKUP_FOLDER = "opsmith-backup"

_SOURCE_SUFFIXES = (
    *(".c", ".cc", ".cpp", ".cu", ".cxx", ".h", ".hpp", ".inl"),
    *(".cmake", "CMakeLists.txt", ".py", ".toml", ".so", ".dylib"),
)


def is_made_by_a_tool(folder: Path) -> bool:
    """Tell a build tree, a virtual environment or a cache."""
    marks = ("CMakeCache.txt", "pyvenv.cfg", "CACHEDIR.TAG")
    return any(os.path.exists(folder / mark) for mark in marks)  # noqa: PTH110


def is_source(file: Path) -> bool:
    return file.name.endswith(_SOURCE_SUFFIXES) and not file.name.startswith(".")


def sources_in(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".") and not is_made_by_a_tool(Path(parent, name))
        ]
        paths = (Path(parent, name) for name in files)
        yield from (path for path in paths if is_source(path) and path.is_file())


def lines_matching(
    files: Iterable[Path], pattern: str, folder: Path
) -> Iterator[tuple[str, str]]:
    """Yield each match's place, as "file:line" within ``folder``, and its text."""
    for file in sorted(filter(Path.is_file, files)):
        text = file.read_text(errors="replace")
        for match in re.finditer(pattern, text, re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{os.path.relpath(file, folder)}:{line}", match[0]


def read_if_any(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise OpsmithError(f"Cannot read {file}: {error.strerror}.") from None


def backup_name(folder: Path, name: str) -> str:
    """Return a free path in the project, for an earlier version of a file."""
    kept = folder.glob(f"{BACKUP_FOLDER}/**/*")
    taken = [path.relative_to(folder).as_posix() for path in kept]
    return names.unused(f"{BACKUP_FOLDER}/{name}.txt", taken)

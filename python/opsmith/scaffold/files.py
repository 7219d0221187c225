"""A project's files as text: read, formatted, and written whole."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from opsmith.build.toolchain import find_pip_program
from opsmith.scaffold.errors import ScaffoldError
from opsmith.system import transaction
from opsmith.system.transaction import Content, write_files

# What a folder may hold and still count as empty.
_IGNORED = (".git", ".DS_Store")

_MARKER = re.compile(r"^[ \t]*(?://|#) (?:begin|end): \S+\n", re.MULTILINE)
_CPP_STYLE = (
    "{BasedOnStyle: Google, ColumnLimit: 88, DerivePointerAlignment: false, "
    "AllowShortFunctionsOnASingleLine: Inline, IncludeBlocks: Preserve}"
)


def without_markers(files: Mapping[str, str]) -> dict[str, str]:
    return {name: as_written(text) for name, text in files.items()}


def as_written(text: str) -> str:
    """Take out the markers of listings."""
    return _MARKER.sub("", text).rstrip("\n") + "\n"


def formatted(files: dict[str, str]) -> dict[str, str]:
    """Let the usual formatters wrap the lines, whose length the names decide."""
    cpp = [name for name in files if name.endswith((".cpp", ".h"))]
    clang_format = [
        find_pip_program("clang-format"),
        "-i",
        f"--style={_CPP_STYLE}",
        *cpp,
    ]
    ruff = [find_pip_program("ruff"), "format", "--isolated", "--no-cache"]
    with tempfile.TemporaryDirectory() as scratch:
        write_files(files, Path(scratch))
        for command in (clang_format, ruff) if cpp else (ruff,):
            result = subprocess.run(
                list(map(str, command)), cwd=scratch, capture_output=True, text=True
            )
            if result.returncode:
                raise ScaffoldError(f"The generated code is not valid: {result.stderr}")
        return {
            name: (Path(scratch) / name).read_text(encoding="utf-8") for name in files
        }


def require_empty(folder: Path) -> None:
    """Refuse a folder that holds anything but what a killed command left in it."""
    with (
        _blaming(folder),
        contextlib.suppress(FileNotFoundError),
        transaction.turn_at(folder),
    ):
        _require_empty(folder)


def write_new(folder: Path, files: Mapping[str, Content]) -> None:
    """Fill a folder that is new or empty, all or not at all."""
    with _blaming(folder), transaction.created(folder), transaction.turn_at(folder):
        _require_empty(folder)
        transaction.commit(folder, files, {})


@contextlib.contextmanager
def turn_at(folder: Path) -> Iterator[list[str]]:
    """Keep other commands out while the block reads and commits. It gets notes to show."""
    with _blaming(folder), transaction.turn_at(folder) as has_undone:
        note = "An earlier command was killed, and its changes were undone."
        yield [note] if has_undone else []


@contextlib.contextmanager
def _blaming(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        culprit = Path(os.fsdecode(error.filename2 or error.filename or folder))
        is_staged = transaction.STAGING_PREFIX in str(culprit)
        raise ScaffoldError(
            f"Cannot write {folder if is_staged else culprit}: {error.strerror}."
        ) from None


def _require_empty(folder: Path) -> None:
    for name in sorted(path.name for path in folder.iterdir()):
        if name not in _IGNORED and not name.startswith(transaction.STAGING_PREFIX):
            raise ScaffoldError(
                f"{folder} is not empty: it holds {name}. Choose a new folder."
            )


def files_in(root: Path) -> dict[str, str]:
    paths = {
        path.relative_to(root).as_posix(): path for path in sorted(root.rglob("*"))
    }
    return {
        name: path.read_text(encoding="utf-8")
        for name, path in paths.items()
        if path.is_file()
        and not re.search(r"^build/|(__pycache__|_cache)/|\.pte$", name)
    }

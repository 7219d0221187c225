"""Change many files of a folder all or not at all, one command at a time.

New files wait in a staging folder, beside copies of those that they replace. A journal
there lists the change from before its first rename until after its last. So a change that
was cut short can be undone: at once, or after a kill by whoever has the next turn.
"""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from opsmith.system.digests import file_digest
from opsmith.system.processes import postponing_termination

STAGING_PREFIX = ".opsmith-"

#: A text, bytes, or a file to copy.
Content = str | bytes | Path

_JOURNAL = "journal.json"


def write_files(files: Mapping[str, Content], folder: Path) -> None:
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)


@contextlib.contextmanager
def turn_at(folder: Path) -> Iterator[bool]:
    """Wait for the folder, and yield whether an unfinished change had to be undone."""
    # The folder itself is locked, so no lock file is left in it, and a kill frees it.
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        left = list(filter(_is_staging, folder.glob(f"{STAGING_PREFIX}*/")))
        yield sum(map(_discard, left)) > 0
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def created(folder: Path) -> Iterator[None]:
    """Make a folder and its parents. Those that stay empty are removed again."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        _remove_empty(missing)


def commit(
    folder: Path, files: Mapping[str, Content], moves: Mapping[str, str | None]
) -> None:
    """Put files in place in their order, after the ``moves``. A move to None deletes.

    The caller must have its turn at the folder.
    """
    with postponing_termination():
        staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=folder))
        try:
            _stage(staging, files)
            targets = {n: to or f"{staging.name}/old/{n}" for n, to in moves.items()}
            _write_journal(staging, list(files), targets)
            for name, target in targets.items():
                _move(folder / name, folder / target)
            for name in files:
                _move(staging / "new" / name, folder / name)
            (staging / _JOURNAL).unlink()
            _remove_empty([(folder / name).parent for name in moves if "/" in name])
        finally:
            _discard(staging)


def _is_staging(folder: Path) -> bool:
    parts = {"new", "old", "replaced", "draft", _JOURNAL}
    return not folder.is_symlink() and {path.name for path in folder.iterdir()} <= parts


def _stage(staging: Path, files: Mapping[str, Content]) -> None:
    write_files(files, staging / "new")
    for name in files:
        present, copy = staging.parent / name, staging / "replaced" / name
        if present.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(present, copy, follow_symlinks=False)
            for successor in (staging / "new" / name, copy):
                _give_access_of(present, successor)


def _give_access_of(original: Path, file: Path) -> None:
    if not file.is_symlink():
        status = original.stat()
        with contextlib.suppress(PermissionError):  # Only root can give a file away.
            os.chown(file, status.st_uid, status.st_gid)
        shutil.copymode(original, file)


def _write_journal(staging: Path, names: list[str], moves: dict[str, str]) -> None:
    folder = staging.parent
    parents = {p for name in (*names, *moves.values()) for p in Path(name).parents}
    journal = {
        "moves": moves,
        "written": {name: file_digest(staging / "new" / name) for name in names},
        "added": [name for name in names if not (folder / name).exists()],
        "folders": [str(path) for path in parents if not (folder / path).exists()],
    }
    (staging / "draft").write_text(json.dumps(journal))
    (staging / "draft").replace(staging / _JOURNAL)


def _discard(staging: Path) -> bool:
    """Remove a staging folder, and return whether its change had to be undone first."""
    if is_unfinished := (staging / _JOURNAL).exists():
        _undo(staging)
        (staging / _JOURNAL).unlink()
    shutil.rmtree(staging)
    return is_unfinished


def _undo(staging: Path) -> None:
    """This can be cut short and repeated. A file that was edited meanwhile stays."""
    folder, journal = staging.parent, json.loads((staging / _JOURNAL).read_bytes())

    def inside(name: str) -> Path:
        if not (folder / name).parent.resolve().is_relative_to(folder.resolve()):
            raise PermissionError(
                0, f"{staging.name} names {name}, which is outside it"
            )
        return folder / name

    for name, digest in reversed(journal["written"].items()):
        was_moved_in = not (staging / "new" / name).exists()
        if was_moved_in and file_digest(folder / name) == digest:
            if name in journal["added"]:
                inside(name).unlink()
            elif os.path.lexists(staging / "replaced" / name):
                (staging / "replaced" / name).replace(inside(name))
    for name, target in journal["moves"].items():
        is_back = file_digest(folder / name) in (None, file_digest(folder / target))
        if is_back and os.path.lexists(folder / target):
            inside(target).replace(inside(name))
    _remove_empty([inside(name) for name in sorted(journal["folders"], reverse=True)])


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _remove_empty(folders: list[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()

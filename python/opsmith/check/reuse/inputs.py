"""The files that a job read, and the state that each is in."""

import contextlib
import functools
import os
import re
import site
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from opsmith.check.reuse.observing import COMPLETE, IGNORED, SEARCHED, UNTRACED
from opsmith.system import traces
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.traces import ABSENT, PROBED, READ, Entry, stamp

#: The state of each path, by a letter for its use and then the path.
Inputs = dict[str, str]

# Hashing would take too long, so any write to these counts as a change.
_LARGE_BYTES = 32 << 20
_INSTALLED = tuple(
    f"{folder}/"
    for folder in (
        "/usr/lib",
        "/usr/include",
        "/lib",
        *site.getsitepackages(),
        sys.base_prefix + "/lib",
    )
)
_NOT_FILES = ("/proc", "/sys")
_IMPORTABLE = re.compile(r"\.(pyc?|so|dist-info|egg-info)$")


class Files:
    """One check's view of the files. Each is looked at once."""

    def __init__(self, project: Path, built: Mapping[str, str | None]) -> None:
        """``built`` names the folders that are elsewhere in each check."""
        self._project = project
        self._built = {f"<{name}>": path for name, path in built.items() if path}
        self._state = functools.cache(_state)

    def are_unchanged(self, inputs: Inputs) -> bool:
        def path(name: str) -> str:
            top, slash, rest = name.partition("/")
            return self._built.get(top, top) + slash + rest

        return all(self._state(n[0], path(n[1:])) == seen for n, seen in inputs.items())

    def used_by(
        self, log: Path, ignored: Iterable[str], started_ns: int
    ) -> Inputs | None:
        """Return a job's inputs, unless they are unknown or have changed since it read them."""
        entries = list(traces.entries(log))
        kinds = {entry.kind for entry in entries}
        if UNTRACED in kinds or COMPLETE not in kinds:
            return None
        ignored = [
            *ignored,
            *_NOT_FILES,
            *(e.subject for e in entries if e.kind == IGNORED),
        ]
        # A cache's variable may name a folder as wide as /tmp.
        prefixes = tuple(
            {f"{f}/" for f in ignored if not self._project.is_relative_to(f)}
        )
        inputs = {}
        for kind, seen, path in _uses(entries):
            name = self._name(path, prefixes)
            if name is None:
                continue
            # In this order, so that a write between the two shows.
            inputs[kind + name] = _state(kind, path)
            if _has_changed(kind, path, seen, started_ns):
                return None
        return inputs

    def of_folder(self, folder: Path) -> Inputs:
        return {READ + str(file): _state(READ, str(file)) for file in folder.iterdir()}

    def _name(self, path: str, ignored: tuple[str, ...]) -> str | None:
        whole = f"{os.path.normpath(path)}/"
        for name, folder in self._built.items():
            if whole.startswith(f"{folder}/"):
                return None if whole in ignored else name + whole[len(folder) : -1]
        return None if whole.startswith(ignored) else path


def _uses(entries: Iterable[Entry]) -> set[Entry]:
    uses, searched = set(), set()
    for entry in entries:
        path = entry.subject.rstrip("/") or "/"
        if entry.kind == SEARCHED:
            searched.add(os.path.realpath(path))
            searched.add(path)
        elif entry.kind == READ and path in searched:
            searched.remove(path)
            uses.add(Entry(SEARCHED, entry.stamp, path))
        elif entry.kind in (READ, PROBED) and "/__pycache__" not in path:
            # An import that takes the bytecode still asks about the source.
            uses.add(entry._replace(subject=path))
    return uses


def _has_changed(kind: str, path: str, seen: str, started_ns: int) -> bool:
    """Tell whether a path is no longer as it was when a job used it."""
    if (now := stamp(path)) == seen:
        return False
    if ABSENT in (now, seen):
        return True
    if kind == SEARCHED:
        times = (stamp(f"{path}/{name}").split()[-1] for name in _modules(path))
        return any(time == ABSENT or int(time) > started_ns for time in times)
    return _has_content(kind, Path(path))


def _has_content(kind: str, path: Path) -> bool:
    """Of a device, or a folder that was not listed, all that counts is that it is there."""
    return path.is_file() or (kind != PROBED and path.is_dir())


def _state(kind: str, path: str) -> str:
    link = ""
    with contextlib.suppress(OSError):
        link = f"{os.readlink(path)}: "  # noqa: PTH115
    try:
        status = Path(path).stat()
    except OSError:
        return link + ABSENT
    if not _has_content(kind, Path(path)):
        return f"{link}present"
    if Path(path).is_dir():
        return link + value_digest(_modules(path) if kind == SEARCHED else _names(path))
    if status.st_size > _LARGE_BYTES or path.startswith(_INSTALLED):
        return link + stamp(path)
    return f"{link}{status.st_mode:o} {file_digest(Path(path))}"


def _names(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(set(os.listdir(folder)) - {"__pycache__"})  # noqa: PTH208
    return []


def _modules(folder: str) -> list[str]:
    """List what an import could find there. A report or a build tree changes nothing."""
    if folder.startswith(_INSTALLED):
        return _names(folder)
    return [
        name
        for name in _names(folder)
        if _IMPORTABLE.search(name)
        or any(inner.endswith(".py") for inner in _names(f"{folder}/{name}"))
    ]

"""Learn which of a project's files have changed, and which operators that concerns."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from opsmith.project.contents import is_made_by_a_tool, is_source
from opsmith.project.description import Project, is_path
from opsmith.system.paths import cache_dir
from opsmith.system.transaction import STAGING_PREFIX

# Files are compared this often even without an event, which a network drive may not send.
_RECHECK_MILLISECONDS = 1000
# A file gets a second to stop changing, so that one which never does holds nothing up.
_SETTLING_SECONDS, _SETTLING_ROUNDS = 0.1, 10

#: The change time and size of each file. A link has those of its target.
Stamps = dict[Path, tuple[int, int]]


class Watcher:
    """Watches every file in a folder, and some elsewhere, over a series of checks."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._others = folder, set[Path]()
        self._known, self._folders = self._survey()
        #: The files that changed while each of the last two checks ran.
        self._during: list[set[Path]] = [set(), set()]

    def include(self, files: list[Path]) -> None:
        self._known = _stamps(set(files) - self._others) | self._known
        self._others.update(files)

    def is_source_edited(self) -> bool:
        return any(map(is_source, self._differing(self._survey()[0])))

    def wait(self) -> set[Path]:
        """After a check: return the files that have changed since it began, once any have.

        A log of the checks changes with each, and must not start the next without end.
        """
        import watchfiles

        changed = self._update()
        logs = {f for f in changed.intersection(*self._during) if not is_source(f)}
        self._during = [self._during[1], changed]
        if changed - logs:
            return self._settled(changed)
        # Events only wake this up. Stamps decide, so that none is lost between two waits.
        for _ in watchfiles.watch(
            *filter(Path.is_dir, self._folders),
            watch_filter=None,
            recursive=False,
            rust_timeout=_RECHECK_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            if later := self._update():
                return self._settled(changed | later)
        return changed

    def _settled(self, changed: set[Path]) -> set[Path]:
        """Wait for a save to finish, or it would be checked half written, and again."""
        for _ in range(_SETTLING_ROUNDS):
            time.sleep(_SETTLING_SECONDS)
            if not (later := self._update()):
                break
            changed = changed | later
        return changed

    def _update(self) -> set[Path]:
        current, self._folders = self._survey()
        changed, self._known = self._differing(current), current
        return changed

    def _differing(self, current: Stamps) -> set[Path]:
        return {path for path, _ in current.items() ^ self._known.items()}

    def _survey(self) -> tuple[Stamps, set[Path]]:
        files, folders = set(self._others), {file.parent for file in self._others}
        for folder, names in _walk(self._folder):
            folders.add(folder)
            files.update(folder / name for name in names)
        return _stamps(files), folders


def _walk(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Leave out only what version control, editors and builds keep for themselves."""
    import watchfiles

    is_wanted, seen = watchfiles.DefaultFilter(), {cache_dir()}

    def counts(name: str) -> bool:
        is_staged = name.startswith(STAGING_PREFIX)
        return is_wanted(watchfiles.Change.modified, name) and not is_staged

    for parent, folders, files in os.walk(top, followlinks=True):
        folder = Path(parent)
        if folder != top and (folder.resolve() in seen or is_made_by_a_tool(folder)):
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(filter(counts, folders))
        yield folder, list(filter(counts, files))


def _stamps(paths: Iterable[Path]) -> Stamps:
    seen = {}
    for path in paths:
        with contextlib.suppress(OSError):  # An editor may be replacing it.
            status = path.stat()
            seen[path] = (status.st_ctime_ns, status.st_size)
    return seen


def built_elsewhere(project: Project) -> list[Path]:
    """List the libraries and the runner that the description names by their paths."""
    own = project.shared
    names = (*own.torch, *own.executorch, own.runner or "")
    return [project.folder / name for name in names if is_path(name)]


def affected(project: Project, changed: set[Path]) -> list[str]:
    """Name the operators whose kernels are all that changed, or none if more did."""
    kernels = {d.folder / d.files.get("kernel", ""): d for d in project.operators}
    if not changed <= kernels.keys():
        return []
    edited = [
        d for d in project.operators if d.folder / d.files.get("kernel", "") in changed
    ]
    names = {name for d in edited for name in (d.operator, d.gradient_of)}
    return [str(d.operator) for d in project.operators if d.operator in names]

"""The cache folder of one project, built one way.

It holds an incremental build tree, which only the holder of the lock touches, and
finished outputs, which are named by their content and never change.
"""

import contextlib
import json
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from filelock import FileLock

from opsmith.build.errors import BuildError
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.paths import remove_unused

_STATE_VERSION = 1
_OUTPUTS_KEPT = 8
_DAY = 24 * 60 * 60
_UNUSED_DAYS = 30


class Workspace:
    """A locked cache folder. Get one from :func:`locked_workspace`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._state_file = folder / "state.json"
        self._seen: dict[str, tuple[str | None, int]] = {}
        try:
            state = json.loads(self._state_file.read_bytes())
            if state["version"] != _STATE_VERSION:
                raise ValueError("another version of the cache")
            self.tree: Path = folder / state["tree"]
            self._seen = dict(state["seen"])
        except (OSError, ValueError, KeyError, TypeError):
            self.start_afresh()
        # While this file is absent, the next build knows that we were interrupted.
        self._state_file.unlink(missing_ok=True)

    def start_afresh(self) -> None:
        # A new name, because a killed build's compiler may still write to the old one.
        for old in self._folder.glob("tree-*"):
            shutil.rmtree(old, ignore_errors=True)
        self.tree = Path(tempfile.mkdtemp(prefix="tree-", dir=self._folder))
        self._seen = {}

    def has_hidden_edit(self, inputs: Iterable[Path]) -> bool:
        """Tell whether a file changed without a newer time stamp for Ninja to see."""
        for path in inputs:
            if str(path) in self._seen and path.is_file():
                digest, seen_at = self._seen[str(path)]
                if path.stat().st_mtime_ns <= seen_at and file_digest(path) != digest:
                    return True
        return False

    def remember(self, inputs: Iterable[Path]) -> None:
        now = time.time_ns()
        self._seen |= {str(path): (file_digest(path), now) for path in inputs}

    def save(self) -> None:
        state = {"version": _STATE_VERSION, "tree": self.tree.name, "seen": self._seen}
        self._state_file.write_text(json.dumps(state), encoding="utf-8")

    def publish(self, files: Mapping[str, Path]) -> Path:
        """Copy built files out of the tree, to a folder that no later build changes."""
        inside = {name: file for name, file in files.items() if not file.is_absolute()}
        content = {str(file): file_digest(self.tree / file) for file in inside.values()}
        output = self._folder / f"out-{value_digest(content)}"
        if any(
            file_digest(output / file) != digest for file, digest in content.items()
        ):
            staging = Path(tempfile.mkdtemp(prefix="staging-", dir=self.tree))
            for file in inside.values():
                _copy_with_links(self.tree / file, staging / file)
            shutil.rmtree(output, ignore_errors=True)
            staging.rename(output)
        if inside:
            output.touch()
        self._prune()
        return output

    def _prune(self) -> None:
        outputs = sorted(self._folder.glob("out-*"), key=lambda p: -p.stat().st_mtime)
        for old in outputs[_OUTPUTS_KEPT:]:
            if time.time() - old.stat().st_mtime > _DAY:
                shutil.rmtree(old, ignore_errors=True)


@contextlib.contextmanager
def locked_workspace(folder: Path) -> Iterator[Workspace]:
    """Wait for ``folder``. Its tree is kept unless the build in it is interrupted."""
    try:
        if not folder.exists():
            remove_unused(folder.parent, _UNUSED_DAYS)
        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()
    except OSError as error:
        raise BuildError(
            f"Cannot create the build cache ({error}); set OPSMITH_CACHE to a folder "
            "that you can write to."
        ) from None
    with FileLock(folder / "lock"):
        workspace = Workspace(folder)
        try:
            yield workspace
        except BuildError:
            workspace.save()
            raise
        workspace.save()


def _copy_with_links(source: Path, destination: Path) -> None:
    """Copy a file and the links beside it, such as libx.so.1 for libx.so."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    real = source.resolve()
    shutil.copy2(real, destination.with_name(real.name))
    for link in source.parent.iterdir():
        if link.is_symlink() and link.resolve() == real:
            destination.with_name(link.name).symlink_to(real.name)

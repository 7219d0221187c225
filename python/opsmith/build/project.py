"""The one function that builds C++."""

import difflib
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opsmith.build.cache import locked_workspace
from opsmith.build.ccache import launcher_setting
from opsmith.build.errors import BuildError, NoSuchTarget, UnusablePath
from opsmith.build.loading import load_library
from opsmith.build.toolchain import find_toolchain
from opsmith.build.tree import BuildTree, Target
from opsmith.system.digests import value_digest
from opsmith.system.paths import cache_dir, cpp_dir

#: The audit event raised with the path of each source that a build compiled.
COMPILED_EVENT = "opsmith.compiled"

_SYSTEM_FOLDERS = ("/usr/include", "/usr/lib", "/Library", "/Applications")


@dataclass(frozen=True)
class Build:
    """The libraries and programs of a finished build. Later builds leave them be."""

    #: The project's folder.
    source: Path
    #: The folder that holds what was built.
    folder: Path
    #: The file that each built target made, by target name.
    files: Mapping[str, Path]
    #: The sources and headers that were compiled, the wheels' and system's aside.
    compiled: frozenset[Path] = field(repr=False)
    _targets: Mapping[str, Target] = field(repr=False)

    def path(self, target: str) -> Path:
        """Return the library or program that a CMake target made."""
        if target not in self.files:
            raise _no_such_target(target, self.files)
        return self.files[target]

    def needs(self, target: str) -> set[str]:
        """Return the targets that ``target`` depends on, directly or not."""
        return _with_needs([target], self._targets) - {target}

    def linked(self, target: str) -> list[Path]:
        """Return the libraries on a target's link line: the project's, then others."""
        own = sorted(self.needs(target) & self.files.keys())
        return [*map(self.path, own), *self._targets[target].linked]

    def load(self, target: str) -> None:
        """Load a shared library into this process, as :func:`load_library` does."""
        path = self.path(target)
        if self._targets[target].kind not in ("SHARED_LIBRARY", "MODULE_LIBRARY"):
            raise BuildError(
                f"{target} is not a shared library, so it cannot be loaded."
            )
        # What it links comes first, or a change there would go unnoticed.
        for need in self._targets[target].needs:
            if self._targets[need].kind == "SHARED_LIBRARY" and need in self.files:
                self.load(need)
        load_library(path, name=f"{target} of {self.source}")


def build_project(
    source: str | os.PathLike[str],
    *,
    targets: Sequence[str] = (),
    options: Mapping[str, str | bool | os.PathLike[str]] | None = None,
    timeout: float | None = None,
) -> Build:
    """Build a CMake project with Ninja against the installed torch and executorch.

    Nothing is written to ``source``, and only what changed is compiled again.

    :param source: The folder that holds ``CMakeLists.txt``.
    :param targets: The targets to build. The default is the project's ``all``.
    :param options: CMake variables, as for ``cmake -D``.
    :param timeout: Seconds to allow each of CMake and Ninja. The default is no limit.
    :raises ToolchainError: A tool is missing.
    :raises BuildError: The build failed. The message holds the compiler's.
    """
    source = Path(source).expanduser().resolve()
    if not (source / "CMakeLists.txt").is_file():
        raise BuildError(f"{source} is not a CMake project: it has no CMakeLists.txt.")
    require_usable_path(source)
    wanted = [targets] if isinstance(targets, str) else list(targets)
    settings = {name: _cmake_value(value) for name, value in (options or {}).items()}
    toolchain = find_toolchain()
    settings = launcher_setting(source, toolchain) | _strictness(source) | settings
    key = value_digest([str(source), settings, toolchain.identity()])

    with locked_workspace(cache_dir() / "builds" / key) as workspace:
        tree = BuildTree(source, workspace.tree, toolchain, timeout)
        if tree.is_configured and workspace.has_hidden_edit(
            _known_inputs(tree, wanted)
        ):
            workspace.start_afresh()
            tree = BuildTree(source, workspace.tree, toolchain, timeout)
        if tree.is_configured:
            tree.regenerate()
        else:
            tree.configure(settings)

        known = tree.targets()
        for name in wanted:
            if name not in known:
                raise _no_such_target(name, known)
        try:
            tree.build(wanted)
        finally:
            inputs = tree.target_inputs(wanted or ["all"])
            compiled = _editable(tree, inputs)
            workspace.remember(compiled | _editable(tree, tree.cmake_inputs()))

        built = _with_needs(wanted, known) if wanted else set(known)
        made = {
            name: target.file
            for name, target in known.items()
            if name in built
            and target.file
            and (wanted or tree.folder / target.file in inputs)
        }
        folder = workspace.publish(made)

    for path in compiled:
        sys.audit(COMPILED_EVENT, str(path))
    files = {name: folder / file for name, file in made.items()}
    return Build(source, folder, files, frozenset(compiled), known)


def require_usable_path(folder: Path) -> None:
    """:raises UnusablePath: CMake or Ninja would misread the path of this folder."""
    if found := re.search(r'[;"\\|\n]|\$[{<]', str(folder)):
        raise UnusablePath(
            f"CMake cannot build in {folder}, because its path has {found[0]!r} in it. "
            "Use a folder with another name."
        )


def _cmake_value(value: str | bool | os.PathLike[str]) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    return str(value)


def _strictness(source: Path) -> dict[str, str]:
    """Let one build of a bundled project serve both its tutorials and its warnings check."""
    is_bundled = source.is_relative_to(cpp_dir("template").parent)
    if is_bundled and os.environ.get("OPSMITH_WERROR") == "1":
        return {"CMAKE_COMPILE_WARNING_AS_ERROR": "ON"}
    return {}


def _known_inputs(tree: BuildTree, wanted: Sequence[str]) -> set[Path]:
    """List what the last build of these targets read."""
    known = tree.targets()
    targets = [name for name in wanted if name in known] or ["all"]
    return tree.cmake_inputs() | tree.target_inputs(targets)


def _editable(tree: BuildTree, paths: Iterable[Path]) -> set[Path]:
    """Leave out generated files, and those that a tool's version stands for."""
    fixed = [tree.folder, *tree.toolchain.wheels.values(), *map(Path, _SYSTEM_FOLDERS)]
    prefixes = tuple(f"{top}/" for top in fixed if not tree.source.is_relative_to(top))
    return {
        path for path in paths if not str(path).startswith(prefixes) and path.is_file()
    }


def _with_needs(names: Iterable[str], known: Mapping[str, Target]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += known[name].needs
    return found


def _no_such_target(name: str, known: Iterable[str]) -> NoSuchTarget:
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(names)}."
    return NoSuchTarget(f"This build has no target {name!r}. {hint}")

"""One CMake build folder: configure it, run Ninja in it, ask what it holds."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opsmith.build.errors import BuildError, BuildTimeout
from opsmith.build.toolchain import Toolchain
from opsmith.system.processes import Command, describe_exit, process_group

_FILE_API = Path(".cmake/api/v1")
_COMPILED = (".o", ".gch", ".pch")


@dataclass(frozen=True)
class Target:
    """A CMake target."""

    #: CMake's word for it: ``SHARED_LIBRARY``, ``EXECUTABLE`` and so on.
    kind: str
    #: The file it makes, relative to the build folder, if it makes just one.
    file: Path | None
    #: The targets that it needs.
    needs: tuple[str, ...]
    #: The libraries from outside the project that are on its link line, by path.
    linked: tuple[Path, ...] = ()


@dataclass(frozen=True)
class BuildTree:
    source: Path
    folder: Path
    toolchain: Toolchain
    timeout: float | None = None

    @property
    def is_configured(self) -> bool:
        return (self.folder / "build.ninja").is_file()

    def configure(self, options: Mapping[str, str]) -> None:
        queries = self.folder / _FILE_API / "query"
        queries.mkdir(parents=True, exist_ok=True)
        for query in ("codemodel-v2", "cmakeFiles-v1"):
            (queries / query).touch()
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_MAKE_PROGRAM": str(self.toolchain.ninja),
            "CMAKE_CXX_COMPILER": ";".join(self.toolchain.compiler),
            "CMAKE_PREFIX_PATH": ";".join(map(str, self.toolchain.wheels.values())),
            # Libraries find one another after they are copied out of this folder.
            "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
            "Python_EXECUTABLE": sys.executable,
            **options,
        }
        self._run(
            "Configuring",
            [
                self.toolchain.cmake,
                *("-S", self.source, "-B", self.folder, "-G", "Ninja"),
                "--no-warn-unused-cli",
                "--log-level=WARNING",
                *(f"-D{name}={value}" for name, value in settings.items()),
            ],
        )

    def regenerate(self) -> None:
        """Let CMake catch up with edits to its own files."""
        self._run("Configuring", [self.toolchain.ninja, "--quiet", "build.ninja"])

    def build(self, targets: Sequence[str]) -> None:
        self._run("Building", [self.toolchain.ninja, "--quiet", "--", *targets])

    def targets(self) -> dict[str, Target]:
        listed = self._reply("codemodel-v2")["configurations"][0]["targets"]
        names = {entry["id"]: entry["name"] for entry in listed}
        targets = {}
        for entry in listed:
            target = self._read(entry["jsonFile"])
            file = (
                Path(target["artifacts"][0]["path"]) if "nameOnDisk" in target else None
            )
            needed = [need["id"] for need in target.get("dependencies", ())]
            needs = tuple(names[need] for need in needed if need in names)
            fragments = target.get("link", {}).get("commandFragments", ())
            paths = (Path(fragment["fragment"].strip('"')) for fragment in fragments)
            linked = tuple(
                path for path in paths if path.is_absolute() and path.is_file()
            )
            targets[entry["name"]] = Target(target["type"], file, needs, linked)
        return targets

    def cmake_inputs(self) -> set[Path]:
        listed = self._reply("cmakeFiles-v1")["inputs"]
        return {self.source / file["path"] for file in listed if "isCMake" not in file}

    def target_inputs(self, targets: Sequence[str]) -> set[Path]:
        """List the files that building ``targets`` reads, headers included."""
        names = self._tool("inputs", "--no-shell-escape", *targets)
        if objects := [name for name in names if name.endswith(_COMPILED)]:
            lines = self._tool("deps", *objects)
            names += [line[4:] for line in lines if line.startswith("    ")]
        return {Path(os.path.normpath(self.folder / name)) for name in names}

    def _tool(self, *words: str) -> list[str]:
        result = subprocess.run(
            [self.toolchain.ninja, "-t", *words], cwd=self.folder, capture_output=True
        )
        if result.returncode:
            raise BuildError(
                f"Ninja cannot read its build: {os.fsdecode(result.stderr)}"
            )
        return os.fsdecode(result.stdout).splitlines()

    def _reply(self, query: str) -> Any:
        index = max((self.folder / _FILE_API / "reply").glob("index-*.json"))
        return self._read(self._read(index.name)["reply"][query]["jsonFile"])

    def _read(self, name: str) -> Any:
        return json.loads((self.folder / _FILE_API / "reply" / name).read_bytes())

    def _run(self, step: str, command: Command) -> None:
        with process_group(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            try:
                output = process.communicate(timeout=self.timeout)[0].decode(
                    errors="replace"
                )
            except subprocess.TimeoutExpired:
                raise BuildTimeout(
                    f"{step} {self.source} took more than {self.timeout:g} s."
                ) from None
        if process.returncode < 0:
            raise InterruptedError(f"{command[0]} {describe_exit(process.returncode)}")
        if process.returncode:
            raise BuildError(f"{step} {self.source} failed:\n\n{_diagnostics(output)}")


def _diagnostics(output: str) -> str:
    """Drop Ninja's own lines, and the screen-wide command that follows FAILED."""
    kept = []
    lines = iter(output.splitlines())
    for line in lines:
        if line.startswith("FAILED: "):
            next(lines, None)
        elif not line.startswith("ninja: build stopped"):
            kept.append(line)
    return "\n".join(kept).strip() or output

"""The two stages that run no user code: toolchain and build."""

import os
import re
import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from opsmith.build import BuildError, ToolchainError, build_project, find_toolchain
from opsmith.check.description import Description, is_path
from opsmith.check.entries import ENTRIES
from opsmith.check.report import Finding
from opsmith.check.symbols import explain_undefined

_COMPILER_ERROR = re.compile(
    r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)$", re.MULTILINE
)
_UNDEFINED = re.compile(
    r"undefined (?:reference to .|symbol: )(.+?)['\u2019]?$", re.MULTILINE
)
_CMAKE_ERROR = re.compile(r"^CMake Error at (.+?:\d+)", re.MULTILINE)
_SYMPTOM_LINES = 12


class Failed(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@dataclass
class Products:
    """The files that the later stages load and run."""

    torch: list[str] = field(default_factory=list)
    executorch: list[str] = field(default_factory=list)
    runner: str | None = None
    #: The project's libraries that CMake was told to link to the runner.
    runner_libraries: list[str] = field(default_factory=list)
    #: Every source and header that was compiled.
    sources: list[str] = field(default_factory=list)


def check_toolchain(description: Description) -> str:
    from importlib.util import find_spec

    wheels = ["torch", *(["executorch"] if description.executorch else [])]
    try:
        for name in wheels:
            if find_spec(name) is None:
                raise ToolchainError(
                    f"{name} is not installed: run `pip install {name}`."
                )
        if not _targets(description, with_runner=True):
            return "nothing to compile"
        versions = find_toolchain().versions
    except ToolchainError as error:
        reproduce = '"${CXX:-c++}" --version && ' + shlex.join(
            [sys.executable, "-c", f"import {', '.join(wheels)}"]
        )
        fix = ENTRIES["missing-tool"].fix
        raise Failed(Finding("missing-tool", str(error), fix, "", reproduce)) from None
    return ", ".join(f"{name} {versions[name]}" for name in wheels if name in versions)


def build(description: Description, *, with_runner: bool, timeout: float) -> Products:
    targets = _targets(description, with_runner=with_runner)
    products = Products()
    try:
        built = None
        if targets:
            built = build_project(
                description.cmake_folder,
                targets=targets,
                options=description.options,
                timeout=timeout,
            )
            products.sources = sorted(map(str, built.compiled))

        def locate(name: str) -> str:
            if built and not is_path(name):
                return str(built.path(name))
            if not (description.folder / name).is_file():
                raise BuildError(
                    f"{description.file.name} names {name}, which does not exist."
                )
            return str(description.folder / name)

        products.torch = [locate(name) for name in description.torch]
        products.executorch = [locate(name) for name in description.executorch]
        if with_runner and description.runner:
            products.runner = locate(description.runner)
            if built and description.runner in built.files:
                needed = built.needs(description.runner) & built.files.keys()
                products.runner_libraries = [
                    str(built.path(name)) for name in sorted(needed)
                ]
    except BuildError as error:
        raise Failed(_diagnose(description, targets, str(error))) from None
    return products


def _targets(description: Description, *, with_runner: bool) -> list[str]:
    runner = [description.runner] if with_runner and description.runner else []
    names = [*description.torch, *description.executorch, *runner]
    return [name for name in names if not is_path(name)]


def _diagnose(description: Description, targets: list[str], message: str) -> Finding:
    headline, _, output = message.partition("\n\n")
    lines, file = output.splitlines(), ""
    if error := _COMPILER_ERROR.search(output):
        entry, cause = "compile-error", f"The compiler reports: {error[3]}"
        file = _nearest_own_line(description, output[: error.end()], error)
        lines = output[error.start() :].splitlines()
    elif undefined := _UNDEFINED.search(output):
        entry, cause = explain_undefined(undefined[1])
        lines = [undefined[0]]
    elif place := _CMAKE_ERROR.search(output):
        entry, cause = "cmake-error", "CMake cannot configure the project."
        file = os.path.normpath(Path(description.source) / place[1])
        lines = [line for line in output[place.start() :].splitlines() if line]
    else:
        entry, cause = "cmake-error", headline

    source, tree = description.cmake_folder, description.cmake_folder / "build"
    toolchain = find_toolchain()
    options = {
        "Python_EXECUTABLE": sys.executable,
        "CMAKE_PREFIX_PATH": ";".join(map(str, toolchain.wheels.values())),
        **description.options,
    }
    cmake = str(toolchain.cmake)
    configure = [cmake, "-S", str(source), "-B", str(tree)]
    configure += [f"-D{name}={value}" for name, value in options.items()]
    compile = [
        cmake,
        "--build",
        str(tree),
        *(["--target", *targets] if targets else []),
    ]
    return Finding(
        entry,
        cause,
        ENTRIES[entry].fix,
        file or description.file_for(ENTRIES[entry].role),
        f"{shlex.join(configure)} && {shlex.join(compile)}",
        "\n".join(lines[:_SYMPTOM_LINES]).replace(f"{description.folder}/", ""),
    )


def _nearest_own_line(
    description: Description, output: str, error: re.Match[str]
) -> str:
    """An error deep in a library's template leads back to a line of the project."""
    own = re.findall(rf"{re.escape(str(description.cmake_folder))}/[^:\n]+:\d+", output)
    return os.path.relpath(
        own[-1] if own else f"{error[1]}:{error[2]}", description.folder
    )

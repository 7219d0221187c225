"""Why a project does not build."""

import dataclasses
import os
import re
import shlex
import sys
import textwrap
from pathlib import Path

from opsmith.build import find_toolchain
from opsmith.check.diagnoses.compiling import why_rejected
from opsmith.check.diagnoses.symbols import explain_undefined
from opsmith.check.faults import ENTRIES, define
from opsmith.check.report import Finding
from opsmith.project.description import Description

_COMPILER_ERROR = re.compile(
    r"^(.+?):(\d+):(?:\d+:)? (?:fatal )?error: (.*)$", re.MULTILINE
)
_UNDEFINED = re.compile(
    r"undefined (?:reference to .|symbol: )(.+?)['\u2019]?$", re.MULTILINE
)
_CMAKE_ERROR = re.compile(r"^CMake Error at (.+?:\d+)", re.MULTILINE)
_LINKING = {
    re.compile(r"(?:multiple definition of .|duplicate symbol: )([^'\u2019\n]+).*"): (
        "Two object files define {}.",
        "If a header defines it, make it inline. Otherwise compile its file only once.",
    ),
    re.compile(r"([^/\s:(]+)\S*: relocation .* recompile with -fPIC"): (
        "{} goes into a shared library, and is not position-independent code.",
        "Set POSITION_INDEPENDENT_CODE for its target, or compile it with -fPIC.",
    ),
    re.compile(r"(?:cannot find|unable to find library) -l([^\s:]+).*"): (
        "The linker looks for lib{0}, since no CMake target is called {0}, and finds none.",
        "Link the library's target or its whole path.",
    ),
}
_SYMPTOM_LINES = 12


define("compile-error", "cmake", "Change that line so that the compiler takes it.")
define(
    "cmake-error", "cmake", "Fix the CMake file, or the target's name in opsmith.toml."
)


def why_not_built(
    description: Description, targets: list[str], message: str
) -> Finding:
    headline, _, output = message.partition("\n\n")
    lines, file, fix = output.splitlines(), "", ""
    if error := _COMPILER_ERROR.search(output):
        entry, cause = "compile-error", f"The compiler reports: {error[3]}"
        file = _nearest_own_line(description, output[: error.end()], error)
        lines = output[error.start() :].splitlines()
        if reason := why_rejected(description, error[1], error[3], "\n".join(lines)):
            cause, fix, file = reason.cause, reason.fix, reason.file or file
    elif refused := next(
        filter(None, (sign.search(output) for sign in _LINKING)), None
    ):
        entry, lines = "cmake-error", [refused[0]]
        cause, fix = (words.format(*refused.groups()) for words in _LINKING[refused.re])
    elif undefined := _UNDEFINED.search(output):
        fault = explain_undefined(undefined[1], description)
        entry, cause, _, fix = dataclasses.astuple(fault.diagnosis)
        file = fault.file
        lines = [undefined[0]]
    elif place := _CMAKE_ERROR.search(output):
        entry, cause = (
            "cmake-error",
            f"CMake reports: {_first_sentence(output[place.end() :])}",
        )
        file = os.path.normpath(Path(description.source) / place[1])
        if re.search(r'provided\s+by\s+"(Torch|executorch)"', output, re.IGNORECASE):
            fix = "Add the wheel's folder to CMAKE_PREFIX_PATH, and do not overwrite that list."
        lines = [line for line in output[place.start() :].splitlines() if line]
    else:
        entry, cause = "cmake-error", headline
        lines = lines[-_SYMPTOM_LINES:] if description.setup else lines
    return Finding(
        entry,
        cause,
        fix or ENTRIES[entry].fix,
        file or description.file_for(ENTRIES[entry].role),
        _command(description, targets),
        "\n".join(lines[:_SYMPTOM_LINES]).replace(f"{description.folder}/", ""),
    )


def _first_sentence(report: str) -> str:
    paragraph = report.partition("\n")[2].strip().partition("\n\n\n")[0]
    return textwrap.shorten(re.split(r"(?<=\.)\s\s|\nCall Stack", paragraph)[0], 300)


def _command(description: Description, targets: list[str]) -> str:
    if description.setup:
        setup = description.folder / description.setup
        build = shlex.join([sys.executable, setup.name, "build"])
        return f"cd {shlex.quote(str(setup.parent))} && {build}"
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
    return f"{shlex.join(configure)} && {shlex.join(compile)}"


def _nearest_own_line(
    description: Description, output: str, error: re.Match[str]
) -> str:
    """An error deep in a library's template leads back to a line of the project."""
    own = re.findall(rf"{re.escape(str(description.cmake_folder))}/[^:\n]+:\d+", output)
    return os.path.relpath(
        own[-1] if own else f"{error[1]}:{error[2]}", description.folder
    )

"""Make the author's C++, CMake and Python name the files that have moved."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from opsmith.project.layout import GENERATED
from opsmith.project.migrations.earlier import FLAT_KERNEL

CPP = (".c", ".cc", ".cpp", ".cu", ".cxx", ".h", ".hpp", ".inl")

_INCLUDE = re.compile(r'(#\s*include\s*")([^"]+)"')

Names = Mapping[str, str]


def followed(
    texts: Names, package: str, moved: Names, modules: Names
) -> dict[str, str]:
    """Rewrite files, given the new name of each path, and of each module in the package."""

    def rewritten(name: str, text: str) -> str:
        if name.endswith(CPP):
            return _in_cpp(name, texts, moved)
        if name.endswith(".py"):
            return _in_python(name, text, package, modules)
        if name.endswith(("CMakeLists.txt", ".cmake")):
            return _in_cmake(name, text, package, moved)
        if name == "pyproject.toml":
            return re.sub(r'(backend-path.*["\'])cmake', rf"\1{GENERATED}/cmake", text)
        return text

    return {name: rewritten(name, text) for name, text in texts.items()}


def included_by(sources: set[str], texts: Names) -> set[str]:
    """Name these files and those that they include, directly or not."""
    found, pending = set[str](), [*sources & texts.keys()]
    while pending:
        if (name := pending.pop()) in texts and name not in found:
            found.add(name)
            pending += (
                _included(name, to, {*texts}) for _, to in _INCLUDE.findall(texts[name])
            )
    return found


def _included(includer: str, name: str, files: set[str]) -> str:
    beside = os.path.normpath(PurePosixPath(includer).parent / name)
    return beside if beside in files else name


def _in_cpp(name: str, texts: Names, moved: Names) -> str:
    files = {*texts, *moved}

    def follow(match: re.Match[str]) -> str:
        path = moved.get(_included(name, match[2], files), "").removeprefix(
            f"{GENERATED}/"
        )
        return f'{match[1]}{path or match[2]}"'

    return _INCLUDE.sub(follow, texts[name])


def _in_cmake(name: str, text: str, package: str, moved: Names) -> str:
    if FLAT_KERNEL in moved:  # Generated CMake adds every kernel.
        text = re.sub(
            rf"(add_library\(\s*{package}_core\b[^)]*?)\s+{FLAT_KERNEL}", r"\1", text
        )
    # In another folder's CMakeLists.txt, a bare path starts at that folder.
    start = r"(?<=_DIR\}/)" + r"|(?<![\w./-])" * (not name.endswith("/CMakeLists.txt"))
    paths = "|".join(map(re.escape, moved))
    return re.sub(
        rf"(?:{start})(?:{paths})(?![\w.])", lambda found: moved[found[0]], text
    )


def _in_python(name: str, text: str, package: str, modules: Names) -> str:
    parts = PurePosixPath(name).parts
    starts = [rf"(?<![\w.]){package}\."]
    starts += [rf"\bfrom\s+\.{{{len(parts) - 1}}}"] * (parts[0] == package)
    pattern = rf"({'|'.join(starts)})({'|'.join(modules)})\b(?!\()"
    return re.sub(pattern, lambda match: match[1] + modules[match[2]], text)

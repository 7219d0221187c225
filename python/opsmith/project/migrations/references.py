"""Make the author's C++, CMake and Python name the files that have moved."""

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from opsmith.project.layout import GENERATED

_INCLUDE = re.compile(r'(#\s*include\s*")([^"]+)"')
FLAT_KERNEL = "core/kernel.cpp"


def in_cpp(name: str, text: str, moved: Mapping[str, str]) -> str:
    """``moved`` has the new path of each file by its old one."""

    def followed(match: re.Match[str]) -> str:
        found = (moved[path] for path in _places(name, match[2]) if path in moved)
        return f'{match[1]}{next(found, match[2]).removeprefix(f"{GENERATED}/")}"'

    return _INCLUDE.sub(followed, text)


def includers(header: str, texts: Mapping[str, str]) -> set[str]:
    """Name the files that include a header, directly or not."""
    included = {
        name: {path for _, to in _INCLUDE.findall(text) for path in _places(name, to)}
        for name, text in texts.items()
    }
    found = {header}
    while more := {name for name in included if included[name] & found} - found:
        found |= more
    return found - {header}


def _places(includer: str, included: str) -> tuple[str, str]:
    return os.path.normpath(PurePosixPath(includer).parent / included), included


def in_own_namespace(text: str, namespace: str, stem: str) -> str:
    """A flat operator's core was in ``core`` itself."""
    return re.sub(rf"\b(namespace\s+|{namespace}::)core\b", rf"\g<0>::{stem}", text)


def in_cmake(text: str, package: str, moved: Mapping[str, str]) -> str:
    # Generated CMake adds the kernels, and the generated headers' folder.
    listed = rf"(add_library\(\s*{package}_core\b[^)]*?)\s+{FLAT_KERNEL}"
    text = re.sub(listed, r"\1", text) if FLAT_KERNEL in moved else text
    paths = "|".join(map(re.escape, moved))
    return re.sub(
        rf"(?:(?<![\w./-])|(?<=\}}/))(?:{paths})(?![\w.])", lambda m: moved[m[0]], text
    )


def in_python(name: str, text: str, package: str, modules: Mapping[str, str]) -> str:
    """``modules`` has the new name of each, within the package, by its old one."""
    parts = PurePosixPath(name).parts
    starts = [rf"(?<![\w.]){package}\."]
    starts += [rf"\bfrom\s+\.{{{len(parts) - 1}}}"] * (parts[0] == package)
    pattern = rf"({'|'.join(starts)})({'|'.join(modules)})\b(?!\()"
    return re.sub(pattern, lambda match: match[1] + modules[match[2]], text)

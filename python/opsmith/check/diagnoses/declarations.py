"""Find a function that a header declares in one way and a source file defines in another."""

import re
from pathlib import Path
from typing import NamedTuple

from opsmith.project.contents import sources_in

_COMMENT = re.compile(r"//.*?$|/\*.*?\*/", re.MULTILINE | re.DOTALL)


class Disagreement(NamedTuple):
    cause: str
    #: The definition's file and line.
    place: str


def unqualified(symbol: str) -> str:
    """Drop a demangled function's namespaces, template arguments and parameters."""
    return re.sub(r"<.*>|\[.*?\]", "", symbol.partition("(")[0]).rpartition("::")[2]


def disagreement(folder: Path, undefined: str) -> Disagreement | None:
    """``undefined`` is the demangled name of a symbol that nothing defines."""
    name = unqualified(undefined)
    pattern = re.compile(
        rf"^[\w:<>&* ]+[ *&]{re.escape(name)}\(([^;{{}}]*)\)\s*([;{{])", re.M
    )
    for header in sorted(
        file for file in sources_in(folder) if file.suffix in (".h", ".hpp")
    ):
        source = header.with_suffix(".cpp")
        if not source.is_file():
            continue
        declared = [m for m in pattern.finditer(_code(header)) if m[2] == ";"]
        defined = [m for m in pattern.finditer(_code(source)) if m[2] == "{"]
        if len(declared) == len(defined) == 1 and _types(declared[0]) != _types(
            defined[0]
        ):
            ours, theirs = (" ".join(m[0][:-1].split()) for m in (*declared, *defined))
            line = defined[0].string.count("\n", 0, defined[0].start()) + 1
            return Disagreement(
                f"{header.relative_to(folder)} declares `{ours}`, and "
                f"{source.relative_to(folder)} defines `{theirs}`.",
                f"{source.relative_to(folder)}:{line}",
            )
    return None


def _code(file: Path) -> str:
    """Read a file with its lines in place, and a hidden parameter's name shown."""
    text = re.sub(r"/\*(\w+)\*/", r"\1", file.read_text(errors="replace"))
    return _COMMENT.sub(lambda match: "\n" * match[0].count("\n"), text)


def _types(function: re.Match[str]) -> str:
    return re.sub(r"(?<=[\s*&])\w+\s*(?=,|$)|\s", "", function[1])

"""The numbers in a kernel's source. A kernel changes its ways at those."""

import ast
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

_NOT_CODE = re.compile(
    r'//.*|/\*(?s:.*?)\*/|"""(?s:.*?)"""|"(?:\\.|[^"\\\n])*"|#(?= ).*'
)
_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
_NUMBER = r"0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_LITERAL = re.compile(rf"(?<![\w.])({_NUMBER})[uUlLfF]*(?![\w.])")
_NAMED = re.compile(r"\b(?:define +(\w+) |(\w+) *=(?!=))([^;,\n]+)")
_PRODUCT = re.compile(r"(?<![\w.])\d+(?:\s*(?:<<|\*)\s*\d+)+(?![\w.])")
_MAX_CONSTANTS = 32
_MAX_BYTES = 1 << 20


def numbers_in(kernel: Path, folder: Path) -> list[float]:
    """Read the file, and the headers in ``folder`` that it includes.

    Literals count, and so do products and shifts of them and of named constants.
    """
    found: dict[float, None] = {}
    names: dict[str, str] = {}
    for text in _with_headers(kernel, folder, set()):
        code = re.sub(r"(?<=\d)['_](?=\d)", "", _NOT_CODE.sub(" ", text))
        code = _LITERAL.sub(lambda m: str(_value(m[1])), code)
        code = re.sub(r"\b\w+_t[({](\d+)[)}]", r"\1", code)
        for macro, name, definition in _NAMED.findall(code):
            if (folded := _folded(definition, names).strip("() ")).isdigit():
                names[macro or name] = folded
        literals = _LITERAL.findall(f"{_folded(code, names)} {code}")
        found |= dict.fromkeys(map(_value, literals))
    return [number for number in found if number not in (0, 1)][:_MAX_CONSTANTS]


def words_in(kernel: Path, folder: Path) -> list[str]:
    """Return the strings that could be the value of an argument, such as "mean"."""
    texts = _with_headers(kernel, folder, set())
    words = (word for text in texts for word in re.findall(r'"(\w{1,24})"', text))
    return list(dict.fromkeys(words))[:_MAX_CONSTANTS]


def _with_headers(file: Path, folder: Path, seen: set[Path]) -> Iterator[str]:
    if file in seen or not file.is_file() or file.stat().st_size > _MAX_BYTES:
        return
    seen.add(file)
    text = file.read_text(errors="replace")
    for name in _INCLUDE.findall(text):
        for place in (file.parent, folder):
            yield from _with_headers((place / name).resolve(), folder, seen)
    yield text


def _value(literal: str) -> float:
    with contextlib.suppress(SyntaxError, ValueError):  # 010 is no number in Python.
        value: float = ast.literal_eval(literal)
        return value if value < 1e39 else 0
    return 0


def _folded(code: str, names: dict[str, str]) -> str:
    def product(match: re.Match[str]) -> str:
        first, *rest = re.split(r"\s*(<<|\*)\s*", match[0])
        value = int(first)
        for operator, other in zip(rest[::2], map(int, rest[1::2]), strict=True):
            value = value * other if operator == "*" else value << min(other, 64)
        return str(min(value, 1 << 64))

    return _PRODUCT.sub(product, re.sub(r"\w+", lambda m: names.get(m[0], m[0]), code))

"""The text of an author's file, held so that it can be written back byte for byte."""

import codecs
import json
import re
import tomllib
from dataclasses import dataclass, replace
from typing import Any, Self

from opsmith.system.text import with_unix_line_ends

_BYTE_ORDER_MARK = "\ufeff"
# TOML is UTF-8, but PowerShell writes UTF-16, and marks it as such.
_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class Source:
    #: With its own line ends. A byte that is not UTF-8 is a surrogate here.
    text: str
    encoding: str
    #: The byte order mark, if there is one.
    mark: str

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        encoding = _MARKED.get(data[:2], "utf-8")
        text = data.decode(encoding, "surrogateescape")
        mark = _BYTE_ORDER_MARK * text.startswith(_BYTE_ORDER_MARK)
        return cls(text.removeprefix(mark), encoding, mark)

    def __bytes__(self) -> bytes:
        return (self.mark + self.text).encode(self.encoding, "surrogateescape")

    def table(self) -> dict[str, Any]:
        """Parse it as TOML, or raise ValueError. What a comment holds does not matter."""
        if "\0" in self.text:
            raise ValueError("it holds NUL bytes. TOML is UTF-8: save it as that.")
        table = tomllib.loads(with_unix_line_ends(self.text))
        words = json.dumps(table, ensure_ascii=False, default=str)
        if found := re.search('[^"]{0,60}[\udc80-\udcff][^"]{0,60}', words):
            shown = found[0].encode(errors="surrogateescape")
            raise ValueError(
                f'the letters of "{shown.decode(errors="backslashreplace")}" are '
                "ambiguous, because they are not UTF-8. TOML is UTF-8: save it as that."
            )
        return table

    def with_text(self, text: str) -> Self:
        """Replace the text, and give the new one the line ends that the file has."""
        return replace(self, text=self._with_own_line_ends(text))

    def followed_by(self, lines: str) -> Self:
        lines = "\n" * (not self.text.endswith(("\n", "\r"))) + lines
        return replace(self, text=self.text + self._with_own_line_ends(lines))

    def _with_own_line_ends(self, text: str) -> str:
        first = re.search("\r\n?|\n", self.text)
        return text.replace("\n", first[0]) if first else text

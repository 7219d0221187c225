"""A Markdown file that a tutorial made, folded into its page."""

import html
import os
import re
from pathlib import Path

from markdown_it import MarkdownIt


class Document:
    """Shown as a section that the reader can unfold, when it is a cell's last value."""

    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._name, self._text = os.fspath(file), Path(file).read_text(encoding="utf-8")

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        body = MarkdownIt("js-default").render(self._text)
        # Its headings are no part of the page's outline.
        body = re.sub(r"<h\d>(.*)</h\d>", r"<p><strong>\1</strong></p>", body)
        body = body.replace("<table>", '<table class="docutils">')
        summary = f"<summary>{html.escape(self._name)}</summary>"
        return f'<details class="document">{summary}{body}</details>'

"""The ``coverage-table`` directive: a benchmark's CSV file, with its totals and a filter."""

import csv
from collections import Counter
from html import escape
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata

_CLASS = "coverage-table"
_WAYS = {"as is": "as they are", "rewrite": "by a rewrite", "kernel": "by a kernel"}
_NOT = "no"


class CoverageTable(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        name, file = self.env.relfn2path(self.arguments[0])
        self.env.note_dependency(name)
        header, *rows = csv.reader(Path(file).read_text(encoding="utf-8").splitlines())
        counts = Counter(cell for row in rows for cell in row[1:])
        right = sum(counts[way] for way in _WAYS)
        total = right + counts[_NOT]
        ways = ", ".join(f"{counts[way]:,} {words}" for way, words in _WAYS.items())
        summary = f"{right:,} of {total:,} run ({right / total:.1%}): {ways}."
        label = f"Filter the {escape(header[0].lower())}s"
        start = (
            f'<div class="{_CLASS}"><label hidden>{label} <input type="search"></label>'
            '<p role="status"></p>'
        )
        return [
            nodes.paragraph("", "", nodes.strong(text=summary)),
            nodes.raw("", start, format="html"),
            _table(header, rows),
            nodes.raw("", "</div>", format="html"),
        ]


def _table(header: list[str], rows: list[list[str]]) -> nodes.table:
    """It is made of nodes, so that the site's search finds the names too."""

    def row_of(cells: list[str]) -> nodes.row:
        entries = (
            nodes.entry("", nodes.Text(cell), classes=["lacking"] * (cell == _NOT))
            for cell in cells
        )
        return nodes.row("", *entries)

    columns = (nodes.colspec(colwidth=1) for _ in header)
    parts = nodes.thead("", row_of(header)), nodes.tbody("", *map(row_of, rows))
    group = nodes.tgroup("", *columns, *parts, cols=len(header))
    return nodes.table("", group, classes=["colwidths-auto"])


def _add_script(
    app: Sphinx, _page: str, _template: str, context: dict[str, Any], _tree: object
) -> None:
    if f'<div class="{_CLASS}">' in context.get("body", ""):
        app.add_js_file(f"{_CLASS}.js", loading_method="defer")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive(_CLASS, CoverageTable)
    app.connect("html-page-context", _add_script)
    return {"parallel_read_safe": True}

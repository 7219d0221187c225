"""The ``figures`` directive: the tables that a benchmark wrote, and how they were measured."""

import json
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata


class Figures(SphinxDirective):
    """Takes the name under which ``benchmarks/results.py`` saved them. Use it in Markdown."""

    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        name, file = self.env.relfn2path(f"/reference/figures/{self.arguments[0]}.json")
        self.env.note_dependency(name)
        results = json.loads(Path(file).read_bytes())
        runs = f"{results['runs']} runs" if results["runs"] > 1 else "one run"
        tables = "\n\n".join(map(_table, results["tables"]))
        origin = f"From {runs} of `{results['command']}`, on {results['machine']}."
        if "±" in tables:
            origin += (
                " Timed figures are medians, and four rounds in five lie within the ±."
            )
        shown = self.parse_text_to_nodes(f"{tables}\n\n{origin}")
        return [nodes.container("", *shown, classes=["figures"])]


def _table(rows: list[list[Any]]) -> str:
    heading, *lines = (f"| {' | '.join(map(_cell, row))} |" for row in rows)
    return "\n".join([heading, "|---|" + "--:|" * (len(rows[0]) - 1), *lines])


def _cell(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    return "{value}{unit} <small>±{spread}</small>".format(**cell)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive("figures", Figures)
    return {"parallel_read_safe": True}

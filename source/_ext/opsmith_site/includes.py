"""Fold a file's ``#include`` lines under the first part of it that a page lists."""

import re

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.writers.html5 import HTML5Translator


class Includes(nodes.container):
    pass


def left_out(lines: list[str], listing: str, file: str) -> list[nodes.Node]:
    """Return a node with the file's ``#include`` lines, unless the listing has them all."""
    found = [line for line in lines if re.match(r"\s*#\s*include\b", line)]
    if all(line in listing for line in found):
        return []
    text = "\n".join(found)
    block = nodes.literal_block(text, text, language="cpp", listed_file=file)
    return [Includes("", block)]


def _open(translator: HTML5Translator, node: Includes) -> None:
    translator.body.append(
        '<details class="includes"><summary>What this file includes</summary>'
    )


def _close(translator: HTML5Translator, node: Includes) -> None:
    translator.body.append("</details>")


def install(app: Sphinx) -> None:
    app.add_node(Includes, html=(_open, _close))

"""Lead from a pasted error message to the sections that explain it.

The ``symptoms`` directive lists, one on each line, the messages of the section that it is
in. An ellipsis stands for what differs from one reader to the next, such as a name.
"""

import json
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective
from sphinx.util.typing import ExtensionMetadata

_FINDER = "error-finder"


class Symptoms(SphinxDirective):
    has_content = True

    def run(self) -> list[nodes.Node]:
        return [nodes.comment(symptoms=[*filter(None, self.content)])]


def _collect(app: Sphinx, doctree: nodes.document) -> None:
    app.env.metadata[app.env.docname]["symptoms"] = [
        {
            "anchor": node.parent["ids"][0],
            "title": node.parent[0].astext(),
            "lead": " ".join(
                next(node.parent.findall(nodes.paragraph)).astext().split()
            ),
            "messages": node["symptoms"],
        }
        for node in doctree.findall(nodes.comment)
        if "symptoms" in node
    ]


def _add_scripts(
    app: Sphinx, page: str, _template: str, context: dict[str, Any], _tree: object
) -> None:
    if page != "search" and f'class="{_FINDER}' not in context.get("body", ""):
        return
    entries = [
        entry | {"page": app.builder.get_relative_uri(page, name)}
        for name, metadata in sorted(app.env.metadata.items())
        for entry in metadata.get("symptoms", ())
    ]
    data = json.dumps(entries).replace("<", r"\u003c")
    app.add_js_file(None, body=f"const SYMPTOMS = {data};")
    app.add_js_file(f"{_FINDER}.js", loading_method="defer")


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive("symptoms", Symptoms)
    app.connect("doctree-read", _collect, priority=900)  # After Sphinx's own metadata.
    app.connect("html-page-context", _add_scripts)
    return {"parallel_read_safe": True}

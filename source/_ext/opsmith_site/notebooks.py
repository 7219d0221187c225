"""Write a tutorial's downloads from its parsed page, where listings are real text."""

import base64
import itertools
import json
import mimetypes
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

from opsmith_site import gallery, notices
from opsmith_site.markdown import Markdown, UnsupportedNode
from opsmith_site.tutorial import Outcome, Tutorial

logger = logging.getLogger(__name__)

_INSTALL = (
    "> To run this notebook, install a C++ compiler and Opsmith: "
    "`pip install '.[tutorials]'` in a clone of it, or use the clone's `make lab`."
)
_SET_UP = "from opsmith.tutorial import silence_upstream\n\nsilence_upstream()"
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def write_downloads(app: Sphinx, outcome: Outcome) -> None:
    """Replace the gallery's notebook and archive, before Sphinx copies them."""
    tutorial = outcome.tutorial
    script = Path(app.srcdir) / tutorial.path
    page = tutorial.path.removesuffix(".py")
    with logging.suppress_logging():  # Writing the page warns about the same links.
        doctree = app.env.get_and_resolve_doctree(page, app.builder, tags=app.tags)
    try:
        cells = list(_cells(tutorial, doctree, Path(app.srcdir)))
    except UnsupportedNode as error:
        logger.warning("a notebook cannot show a %s node", error, location=page)
        return
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 5,
        "metadata": {"kernelspec": _KERNEL},
        "cells": [
            {"id": f"cell-{number}", **cell} for number, cell in enumerate(cells)
        ],
    }
    script.with_suffix(".ipynb").write_text(json.dumps(notebook, indent=1))

    root = Path(app.confdir)
    with zipfile.ZipFile(
        script.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED
    ) as archive:
        for file in (script, script.with_suffix(".ipynb")):
            archive.write(file, file.name)
        for file in _project_files(outcome, root / "cpp"):
            archive.write(file, file.relative_to(root))


def _cells(
    tutorial: Tutorial, doctree: nodes.document, source: Path
) -> Iterator[dict[str, Any]]:
    needs = [f"It needs {need.what}." for need in tutorial.requires]
    needs += [f"One part needs {need.what}." for need in tutorial.optional]
    yield _cell("markdown", " ".join([_INSTALL, *needs]))
    yield _cell("code", _SET_UP)

    code = {cell.line: cell.code for cell in tutorial.cells}
    for line, group in itertools.groupby(
        _with_script_line(doctree), lambda pair: pair[0]
    ):
        if line in code:
            yield _cell("code", gallery.without_settings(code[line]).strip("\n"))
        elif cell := _prose_cell([node for _, node in group], source):
            yield cell


def _prose_cell(prose: list[nodes.Node], source: Path) -> dict[str, Any] | None:
    attachments = {}

    def attach(uri: str) -> str:
        image = source / uri
        kind = mimetypes.guess_type(image)[0]
        attachments[image.name] = {kind: base64.b64encode(image.read_bytes()).decode()}
        return f"attachment:{image.name}"

    text = Markdown(attach).blocks(prose)
    if not text:
        return None
    return _cell("markdown", text) | (
        {"attachments": attachments} if attachments else {}
    )


def _cell(kind: str, text: str) -> dict[str, Any]:
    unrun: dict[str, Any] = (
        {"execution_count": None, "outputs": []} if kind == "code" else {}
    )
    return {"cell_type": kind, "metadata": {}, "source": text, **unrun}


def _with_script_line(doctree: nodes.document) -> Iterator[tuple[int, nodes.Node]]:
    """Pair each top-level node with the line where its block of the script starts."""
    line = -1
    for node in _flattened(doctree):
        text = node.astext() if isinstance(node, nodes.comment) else ""
        if text.startswith(gallery.BLOCK_COMMENT):
            line = int(text.removeprefix(gallery.BLOCK_COMMENT).partition("-")[0])
        yield line, node


def _flattened(parent: nodes.Element) -> Iterator[nodes.Node]:
    for node in parent.children:
        classes = set(node["classes"]) if isinstance(node, nodes.Element) else set()
        if isinstance(node, nodes.section | addnodes.only):
            yield from _flattened(node)
        elif not classes & {notices.CLASS, *gallery.FRAME_CLASSES}:
            yield node


def _project_files(outcome: Outcome, projects: Path) -> list[Path]:
    """List the whole of each C++ project from which the tutorial read a file."""
    used = {
        projects / file.relative_to(projects).parts[0]
        for file in outcome.files
        if file.is_relative_to(projects)
    }
    return sorted(
        file
        for project in used
        for file in project.rglob("*")
        if file.is_file()
        and not any(
            part in ("build", "__pycache__") or part.endswith("_cache")
            for part in file.relative_to(project).parts
        )
    )

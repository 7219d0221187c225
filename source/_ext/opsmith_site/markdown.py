"""Render the prose of a tutorial's page as the Markdown of a notebook."""

import re
from collections.abc import Callable, Iterable
from textwrap import indent

from docutils import nodes
from sphinx import addnodes

from opsmith_site import gallery


class UnsupportedNode(Exception):
    """The page holds something that would not survive in a notebook."""


class Markdown:
    def __init__(self, embed_image: Callable[[str], str]) -> None:
        self._embed_image = embed_image

    def blocks(self, children: Iterable[nodes.Node]) -> str:
        return "\n\n".join(filter(None, map(self._block, children)))

    def _block(self, node: nodes.Node) -> str:
        match node:
            case (
                nodes.comment()
                | nodes.target()
                | nodes.system_message()
                | addnodes.index()
            ):
                return ""
            case nodes.title():
                return f"{'#' * _depth(node)} {self._inline(node)}"
            case nodes.paragraph():
                return self._inline(node)
            case nodes.caption() | nodes.term() | nodes.rubric():
                return f"**{self._inline(node)}**"
            case nodes.Element() if gallery.is_code(node):
                return _fenced(
                    node.astext(), node.get("language") or node.get("lang", "")
                )
            case nodes.math_block():
                return f"$$\n{node.astext()}\n$$"
            case nodes.bullet_list() | nodes.enumerated_list():
                marker = "- " if isinstance(node, nodes.bullet_list) else "1. "
                items = (
                    indent(self._block(item), " " * len(marker))
                    for item in node.children
                )
                return "\n".join(marker + item.lstrip() for item in items)
            case nodes.admonition():
                return _quoted(
                    f"**{self._inline(node[0])}**\n\n{self.blocks(node.children[1:])}"
                )
            case nodes.Admonition() if isinstance(node, nodes.Element):
                return _quoted(
                    f"**{node.tagname.capitalize()}**\n\n{self.blocks(node.children)}"
                )
            case nodes.block_quote():
                return _quoted(self.blocks(node.children))
            case nodes.table():
                return self._table(node)
            case nodes.image() | nodes.reference():
                return self._span(node)
            case (
                nodes.container()
                | nodes.figure()
                | nodes.list_item()
                | nodes.definition_list()
                | nodes.definition_list_item()
                | nodes.definition()
            ):
                return self.blocks(node.children)
        raise UnsupportedNode(type(node).__name__)

    def _inline(self, node: nodes.Node) -> str:
        return "".join(map(self._span, node.children))

    def _span(self, node: nodes.Node) -> str:
        match node:
            case nodes.Text():
                return re.sub(
                    r"([\\`*_<\[$])", r"\\\1", node.astext().replace("\n", " ")
                )
            case nodes.literal():
                text = node.astext().replace("\n", " ")
                return f"`` {text} ``" if "`" in text else f"`{text}`"
            case nodes.strong():
                return f"**{self._inline(node)}**"
            case nodes.emphasis() | nodes.title_reference():
                return f"*{self._inline(node)}*"
            case nodes.math():
                return f"${node.astext()}$"
            case nodes.image():
                return f"![{node.get('alt', '')}]({self._embed_image(node['uri'])})"
            case nodes.reference() if "://" in node.get("refuri", ""):
                return f"[{self._inline(node)}]({node['refuri']})"
            case (
                nodes.reference()
                | nodes.inline()
                | nodes.target()
                | nodes.problematic()
            ):
                # A notebook travels alone, so a link within the site keeps only its words.
                return self._inline(node)
        raise UnsupportedNode(type(node).__name__)

    def _table(self, table: nodes.table) -> str:
        rows = [
            [
                self.blocks(entry.children).replace("\n", " ").replace("|", "\\|")
                for entry in row.children
            ]
            for row in table.findall(nodes.row)
        ]
        rows.insert(1, ["---"] * len(rows[0]))
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _depth(node: nodes.Element) -> int:
    depth = 0
    while isinstance(node.parent, nodes.section):
        node, depth = node.parent, depth + 1
    return depth


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return (
        f"{fence}{'' if language in ('none', 'default') else language}\n{code}\n{fence}"
    )


def _quoted(text: str) -> str:
    return indent(text, "> ", lambda _: True)

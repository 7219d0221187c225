"""Make what a page shows fit to paste into a shell, or at Python's plain prompt."""

import ast
import shlex
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from docutils import nodes
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment
from sphinx.application import Sphinx
from sphinx.transforms.post_transforms import SphinxPostTransform

from opsmith_site.languages import language_of

#: The language of a command whose input follows it.
HERE_DOCUMENT = "here-document"
_PATCH = "patch -p0"
_ENDS_INDENTED = "ends-indented"


def patching(diff: str) -> str:
    return _with_input(_PATCH, diff)


def writing(file: PurePath, text: str) -> str:
    return _with_input(f"cat > {shlex.quote(str(file))}", text)


def input_of(command: str) -> tuple[str, str]:
    """Return the language and the text of what :func:`patching` or :func:`writing` wrapped."""
    first, *lines, _ = command.removesuffix("\n").split("\n")
    is_diff = first.startswith(_PATCH)
    language = "diff" if is_diff else language_of(PurePath(shlex.split(first)[2]))
    return language, "".join(f"{line}\n" for line in lines)


def _with_input(command: str, text: str) -> str:
    end = "EOF"
    while end in text.splitlines():
        end += "_"
    return f"{command} <<'{end}'\n{text}\n{end}"


class HereDocumentLexer(Lexer):  # type: ignore[misc]
    def get_tokens_unprocessed(self, text: str) -> Iterator[tuple[int, Any, str]]:
        language, body = input_of(text)
        start = text.index("\n") + 1
        yield 0, Comment, text[:start]
        for at, kind, value in get_lexer_by_name(language).get_tokens_unprocessed(body):
            yield start + at, kind, value
        yield start + len(body), Comment, text[start + len(body) :]


def for_the_prompt(code: str) -> str:
    """An empty line ends a statement there, so have one after each block and none inside."""
    lines = code.split("\n")
    for statement in reversed(ast.parse(code).body):
        if not _has_block(statement):
            continue
        assert statement.end_lineno
        in_strings = {
            number
            for node in ast.walk(statement)
            if isinstance(node, ast.Constant | ast.JoinedStr) and node.end_lineno
            for number in range(node.lineno, node.end_lineno)
        }
        for number in set(range(statement.lineno, statement.end_lineno)) - in_strings:
            lines[number] = lines[number] or "    "
        if lines[statement.end_lineno :][:1] != [""]:
            lines.insert(statement.end_lineno, "")
    return "\n".join(lines)


def _has_block(statement: ast.stmt) -> bool:
    return hasattr(statement, "body") or isinstance(statement, ast.Match)


def _space_python(app: Sphinx, doctree: nodes.document) -> None:
    for block in doctree.findall(nodes.literal_block):
        if block.get("language", "").lower() != "python" or "listed_file" in block:
            continue
        try:
            code = for_the_prompt(block.astext().rstrip("\n"))
        except SyntaxError:
            continue  # Its tutorial fails, and says where.
        block["classes"] += [_ENDS_INDENTED] * code.endswith("\n")
        block.rawsource = code.removesuffix("\n")
        block[:] = [nodes.Text(block.rawsource)]


class EndLastBlock(SphinxPostTransform):
    """Add the final empty line only now, because the gallery's highlighting strips it."""

    default_priority = 6

    def run(self, **_: Any) -> None:
        for block in self.document.findall(nodes.TextElement):
            if _ENDS_INDENTED in block["classes"]:
                block += nodes.Text("\n" if block.astext().endswith("\n") else "\n\n")
                block.rawsource = block.astext()


def install(app: Sphinx) -> None:
    app.add_lexer(HERE_DOCUMENT, HereDocumentLexer)
    app.add_post_transform(EndLastBlock)
    app.connect("doctree-read", _space_python)

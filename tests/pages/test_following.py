"""A reader has only a page's HTML, where some cells appear as their commands and edits.

The build has run the script, so it is enough that the page says all that the script did.
`make notebooks` sets NOTEBOOKS, to also follow each page whose path contains its value.
"""

import ast
import os
import re
import sys
from pathlib import Path

import pytest
from bs4 import BeautifulSoup, Tag
from helpers import ROOT, run
from sphinx_gallery.py_source_parser import split_code_and_text_blocks

from opsmith_site.gallery import settings_of

NAMES = sorted(f"start/{path.stem}" for path in ROOT.glob("tutorials/start/*.py"))
FOLLOWED = [
    name
    for name in NAMES
    if "NOTEBOOKS" in os.environ and os.environ["NOTEBOOKS"] in name
]

#: The helpers that print what they do.
STEPS = {"shell", "edit", "revise", "write"}
#: What else a hidden cell may call or import, as it leaves nothing that a reader lacks.
HARMLESS_CALLS = {"Path", "cpp_dir", "read_text", "splitlines", "index"}
HARMLESS_IMPORTS = {"opsmith", "opsmith.tutorial", "pathlib"}


class Lesson:
    """A tutorial's page, its script's cells, and what its run printed."""

    def __init__(self, name: str) -> None:
        html = (ROOT / f"_build/html/tutorials/{name}.html").read_text(encoding="utf-8")
        article = BeautifulSoup(html, "html.parser").article
        self.steps = article.select(".command, .edit, .whole-file")
        self.python = [
            block.pre.get_text()
            for block in article.select(".highlight-Python")
            if not block.find_parent(class_="whole-file")
        ]
        self.shown = [ast.parse(code) for code in self.python]
        _, blocks = split_code_and_text_blocks(ROOT / f"tutorials/{name}.py")
        cells = [ast.parse(block.content) for block in blocks if block.type == "code"]
        self.cells = [cell for cell in cells if cell.body]
        on_page = set(map(ast.dump, self.shown))
        self.hidden = [cell for cell in self.cells if ast.dump(cell) not in on_page]
        self.printed = (ROOT / f"_build/runs/{name}/stdout").read_text(encoding="utf-8")


@pytest.fixture(scope="module", params=NAMES)
def lesson(request, require) -> Lesson:
    require(*settings_of(ROOT / f"tutorials/{request.param}.py").get("requires", []))
    return Lesson(request.param)


def nodes(cells: list[ast.Module], kind: type) -> list:
    return [node for cell in cells for node in ast.walk(cell) if isinstance(node, kind)]


def callee(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def variables(cells: list[ast.Module], use: type) -> set[str]:
    return {name.id for name in nodes(cells, ast.Name) if isinstance(name.ctx, use)}


def is_harmless(node: ast.AST) -> bool:
    match node:
        case ast.Call() if callee(node) == "replace":
            return len(node.args) == 2  # A string's. A path's takes one.
        case ast.Call(func=ast.Name(id=name)) if name in STEPS:
            return True
        case ast.Call():
            return callee(node) in HARMLESS_CALLS
        case ast.Import():
            return {alias.name for alias in node.names} <= HARMLESS_IMPORTS
        case ast.ImportFrom():
            return node.module in HARMLESS_IMPORTS
        case ast.Attribute(ctx=use) | ast.Subscript(ctx=use):
            return isinstance(use, ast.Load)
        case ast.stmt():
            return isinstance(node, ast.Assign | ast.Assert | ast.Expr)
    return True


def as_printed(step: Tag) -> str:
    """Return what a helper prints for the step that this block shows."""
    text = step.pre.get_text()
    if "command" in step["class"]:
        return f"$ {text}"
    if "edit" in step["class"]:
        assert text.startswith(f"--- {step.parent.code.get_text()}\n")
        return text
    lines = text.splitlines()
    count = f",{len(lines)}" if len(lines) > 1 else ""
    heading = f"--- /dev/null\n+++ {step.code.get_text()}\n@@ -0,0 +1{count} @@\n"
    return heading + "".join(f"+{line}\n" for line in lines)


def test_the_python_that_is_shown_is_the_scripts_and_stands_alone(lesson):
    cells = [ast.dump(cell) for cell in lesson.cells if cell not in lesson.hidden]
    assert list(map(ast.dump, lesson.shown)) == cells
    called = set(map(callee, nodes(lesson.shown, ast.Call)))
    assert not called & {*STEPS, "run", "cpp_dir", "enter_empty_folder"}
    assert not variables(lesson.hidden, ast.Store) & variables(lesson.shown, ast.Load)
    undefined = run(
        *(sys.executable, "-m", "ruff", "check", "--isolated", "--ignore-noqa"),
        *("--select", "F821", "-"),
        input="\n".join(lesson.python),
    )
    assert undefined.returncode == 0, undefined.stdout + undefined.stderr


def test_a_hidden_cell_does_nothing_but_its_steps(lesson):
    others = [node for node in nodes(lesson.hidden, ast.AST) if not is_harmless(node)]
    assert list(map(ast.unparse, others)) == ["enter_empty_folder()"]
    assert others[0] in ast.walk(lesson.cells[0])


def test_the_steps_that_are_shown_are_those_that_ran(lesson):
    calls = [call for call in nodes(lesson.hidden, ast.Call) if callee(call) in STEPS]
    assert len(lesson.steps) == len(calls) > 0
    # A page drops the space that marks an empty line of context. `patch` accepts that.
    rest = "\n" + re.sub(r"(?m)^ $", "", lesson.printed)
    for step in lesson.steps:
        text = as_printed(step)
        _, found, rest = rest.partition(f"\n{text}")
        assert found, f"The run did not print this next:\n{text}"
        assert not text.endswith("\\\n"), f"This is cut short:\n{text}"
        if "edit" in step["class"]:
            assert not re.match(r"\n*(@@ |[ +]|-(?!-- ))", rest), f"Cut short:\n{text}"
        rest = f"\n{rest}"


if FOLLOWED:

    @pytest.mark.parametrize("name", FOLLOWED)
    def test_a_reader_gets_what_the_page_shows(name, tmp_path, require):
        script = ROOT / f"tutorials/{name}.py"
        require("program:patch", *settings_of(script).get("requires", []))
        page = ROOT / f"_build/html/tutorials/{name}.html"
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        reader = Path(__file__).with_name("reader.py")
        env = {"PATH": path, "MPLBACKEND": "agg"}
        result = run(sys.executable, reader, page, cwd=tmp_path, env=env)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        assert list(tmp_path.glob("*/opsmith.toml"))

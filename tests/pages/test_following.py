"""A reader has only a page's HTML, where some cells appear as their commands and edits.

The build has run the script, so it is enough that the page says all that the script did.
"""

import ast
import re
import sys

import pytest
from bs4 import BeautifulSoup, Tag
from helpers import ROOT, run
from sphinx_gallery.py_source_parser import split_code_and_text_blocks

from opsmith_site.gallery import settings_of

NAMES = sorted(
    f"{script.parent.name}/{script.stem}"
    for script in ROOT.glob("tutorials/*/*.py")
    for settings in [settings_of(script)]
    if settings.get("terminal") and settings.get("followed", True)
)
FIRST_CHAPTER = [name for name in NAMES if name.startswith("start/")]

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
        self.name = name
        self.python = [
            block.pre.get_text() for block in article.select(".highlight-Python")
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
    _, *lines, _ = text.splitlines()
    if "edit" in step["class"]:
        assert lines[0] == f"--- {step.parent.code.get_text()}"
        return "".join(f"{line}\n" for line in lines)
    count = f",{len(lines)}" if len(lines) > 1 else ""
    heading = (
        f"--- /dev/null\n+++ {step.parent.code.get_text()}\n@@ -0,0 +1{count} @@\n"
    )
    return heading + "".join(f"+{line}\n" for line in lines)


def test_the_python_that_is_shown_is_the_scripts_and_stands_alone(lesson):
    cells = [ast.dump(cell) for cell in lesson.cells if cell not in lesson.hidden]
    assert list(map(ast.dump, lesson.shown)) == cells
    called = set(map(callee, nodes(lesson.shown, ast.Call)))
    assert not called & {*STEPS, "enter_empty_folder"}
    if lesson.name in FIRST_CHAPTER:
        assert not called & {"run", "cpp_dir"}
    assert not variables(lesson.hidden, ast.Store) & variables(lesson.shown, ast.Load)
    undefined = run(
        *(sys.executable, "-m", "ruff", "check", "--isolated", "--ignore-noqa"),
        *("--select", "F821", "-"),
        input="\n".join(lesson.python),
    )
    assert undefined.returncode == 0, undefined.stdout + undefined.stderr


@pytest.mark.parametrize("lesson", FIRST_CHAPTER, indirect=True)
def test_a_hidden_cell_does_nothing_but_its_steps(lesson):
    others = [node for node in nodes(lesson.hidden, ast.AST) if not is_harmless(node)]
    assert list(map(ast.unparse, others)) == ["enter_empty_folder()"]
    assert others[0] in ast.walk(lesson.cells[0])


def test_no_page_shows_a_command_as_python():
    for script in ROOT.glob("tutorials/*/*.py"):
        tree = ast.parse(script.read_text(encoding="utf-8"))
        helpers = {
            alias.name
            for node in nodes([tree], ast.ImportFrom)
            if node.module == "opsmith.tutorial"
            for alias in node.names
        }
        assert "run" not in helpers, script
        assert settings_of(script).get("terminal") or not helpers & STEPS, script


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

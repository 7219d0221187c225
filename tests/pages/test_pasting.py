"""What the copy buttons put on the clipboard.

`make notebooks` sets NOTEBOOKS, to also run all of each page whose path contains its value.
"""

import os
import re
import sys

import pytest
from helpers import ROOT, run
from reader import copy_all, follow

from opsmith_site.gallery import settings_of

HTML = ROOT / "_build/html"
PAGES = sorted(
    str(path.relative_to(HTML).with_suffix(""))
    for path in HTML.rglob("*.html")
    if re.search(r"highlight-(python|sh|bash|here)", path.read_text("utf-8"), re.I)
)
FIRST_CHAPTER = [name for name in PAGES if name.startswith("tutorials/start/")]
#: Their commands are for a clone of Opsmith.
IN_A_CLONE = ("reference/aqlm", "reference/contributing", "reference/site")
MANUAL = [
    name
    for name in PAGES
    if name.startswith("reference/")
    # The steps on the page about packing are a README's, which tests/pack follows.
    and name not in (*IN_A_CLONE, "reference/packing", "reference/commands")
]
# The prompt parses each statement, and is then stopped from running it.
ONLY_PARSE = """
import sys
def stop(event, _):
    if event == "exec":
        raise KeyboardInterrupt
sys.excepthook = lambda kind, error, _: kind is KeyboardInterrupt or print(repr(error))
sys.addaudithook(stop)
"""


@pytest.fixture(scope="module")
def copied(open_tab, site_url):
    page, problems = open_tab()
    yield {name: copy_all(page, f"{site_url}{name}.html") for name in PAGES}
    page.close()
    assert problems == []


def complaints(texts, *command):
    """Paste the texts one after another, with Enter after each."""
    return run(*command, input="".join(f"{text}\n" for text in texts))


def python_errors(texts):
    return complaints([*texts, "pass"], sys.executable, "-iSc", ONLY_PARSE).stdout


def test_every_block_is_whole_for_the_prompt_that_it_is_pasted_at(copied):
    assert sum(map(len, copied.values())) > 300
    for name, blocks in copied.items():
        assert all(block.copied.strip() for block in blocks), name
        assert python_errors(b.copied for b in blocks if b.is_python) == "", name
        commands = [block.copied for block in blocks if not block.is_python]
        assert complaints(commands, "bash", "-n").stderr == "", name
        assert not [text for text in commands if text.startswith("$")], name


@pytest.mark.parametrize(
    "code", ["for x in []:\n    pass\nx = 1", "if 1:\n    pass", "def f():\n a\n\n b\n"]
)
def test_code_that_the_prompt_would_refuse_is_noticed(code):
    assert "Error" in python_errors([code])


@pytest.mark.parametrize("name", FIRST_CHAPTER)
def test_the_edits_of_a_page_apply(name, copied, tmp_path, require):
    require("program:patch")
    makes_files = re.compile(r"patch |cat >|opsmith (new|add|sync)")
    steps = [block for block in copied[name] if makes_files.match(block.copied)]
    follow(steps, tmp_path)
    assert list(tmp_path.glob("*/opsmith.toml"))


if "NOTEBOOKS" in os.environ:

    @pytest.mark.parametrize(
        "name", [n for n in FIRST_CHAPTER + MANUAL if os.environ["NOTEBOOKS"] in n]
    )
    def test_a_reader_gets_what_the_page_shows(name, page, site_url, tmp_path, require):
        if name in FIRST_CHAPTER:
            require(*settings_of(ROOT / f"{name}.py").get("requires", []))
        follow(copy_all(page, f"{site_url}{name}.html"), tmp_path)

    def test_the_home_page_leads_to_a_packed_folder(page, site_url, tmp_path):
        blocks = copy_all(page, f"{site_url}index.html")
        start = [block.is_python for block in blocks].index(True)
        follow(blocks[start : start + 2], tmp_path)
        assert (tmp_path / "app/model.pte").is_file()

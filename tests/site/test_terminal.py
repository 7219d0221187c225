"""Pages that show what a reader types, and where they say to clone from."""

import sys
from pathlib import PurePath

import pytest
from bs4 import BeautifulSoup
from helpers import run

from opsmith_site import pasting
from opsmith_site.repository import remote_of

STEPS = r"""
# sphinx_gallery_terminal = True
from opsmith.tutorial import edit, shell, write

write("notes.txt", "$ one\n\n--- two\n<b>three</b>\n")
write("never.cpp", "int never_compiled;\n")

# %%

# sphinx_gallery_excerpt = "change"
edit("notes.txt", "--- two", "+++ 2")
shell("tail -n 1 \\\n  notes.txt; false", status=1)

# %%

print(6 * 7)
"""


@pytest.mark.slow
def test_steps_replace_their_python_on_the_page_and_not_in_the_notebook(site):
    site.add("steps", STEPS)
    quoting = "\n.. excerpt:: basics/steps change\n\n.. in-a-clone::\n\n   make\n"
    site.index.write_text(site.index.read_text() + quoting)
    with (site.root / "conf.py").open("a") as settings:
        print('repository_url = "https://example.org/a b;<i>"', file=settings)
    log = site.fails(strict=1).log
    assert "steps: has the reader write C++ that no tutorial compiled" in log

    def blocks(html):
        found = BeautifulSoup(html, "html.parser").select("pre")
        return [block.get_text().rstrip("\n") for block in found]

    change = [
        "--- notes.txt\n+++ notes.txt\n@@ -1,4 +1,4 @@\n"
        " $ one\n\n---- two\n++++ 2\n <b>three</b>",
        "tail -n 1 \\\n  notes.txt; false",
        "<b>three</b>\n(exit status 1)",
    ]
    pasted = [
        "cat > notes.txt <<'EOF'\n$ one\n\n--- two\n<b>three</b>\nEOF",
        "cat > never.cpp <<'EOF'\nint never_compiled;\nEOF",
        f"patch -p0 <<'EOF'\n{change[0]}\nEOF",
    ]
    assert blocks(site.page("steps")) == [*pasted, *change[1:], "print(6 * 7)", "42"]
    assert 'Read first: <a class="reference internal" href="adding.html"' in site.page(
        "steps"
    )
    clone = "git clone 'https://example.org/a b;<i>' opsmith\ncd opsmith\nmake"
    assert blocks((site.root / "_build/html/index.html").read_text()) == [
        *change,
        clone,
    ]
    assert any(
        'edit("notes.txt"' in c["source"] for c in site.notebook("steps")["cells"]
    )


def test_a_written_file_stays_text(tmp_path):
    name, text = "a b;$(c).py", "EOF\n`true` $HOME \\\nEOF_"
    command = pasting.writing(PurePath(name), text)
    run("bash", input=command, cwd=tmp_path, check=True)
    assert (tmp_path / name).read_text() == f"{text}\n"
    assert pasting.input_of(command) == ("python", f"{text}\n")


def test_python_means_the_same_at_the_plain_prompt():
    code = 'class A:\n    a = """\n\n"""\n\n    b = 2\nif A.b: A.b = 3\nprint(repr(A.a), A.b)'
    session = run(sys.executable, "-iq", input=f"{pasting.for_the_prompt(code)}\n")
    assert session.stdout == "'\\n\\n' 3\n", session.stderr


@pytest.mark.parametrize(
    ("remote", "shown"),
    [
        ("https://example.org/us/opsmith.git", "https://example.org/us/opsmith.git"),
        ("https://ci:secret@example.org/opsmith", "https://example.org/opsmith"),
        ("git@example.org:us/opsmith.git", "git@example.org:us/opsmith.git"),
        ("/home/me/a:b/opsmith", ""),
        ("file:///home/me/opsmith", ""),
        (None, ""),
    ],
)
def test_only_a_remote_that_a_reader_can_use_is_shown(
    tmp_path, monkeypatch, remote, shown
):
    run("git", "init", tmp_path, check=True)
    if remote:
        run("git", "remote", "add", "upstream", remote, cwd=tmp_path, check=True)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")  # As in a container job.
    assert remote_of(tmp_path) == shown

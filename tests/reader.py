"""A reader, who copies each block with its button and pastes it into a shell or into Python."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import Page

_COPY = """async () => {
  const blocks = [];
  for (const button of document.querySelectorAll("article button.copybtn")) {
    const block = button.parentElement.parentElement;
    if (!block.matches(":is(.highlight-sh, .highlight-bash, .highlight-here-document)")
        && (!block.matches(".highlight-python, .highlight-Python")
            || block.parentElement.querySelector(":scope > .code-block-caption"))) continue;
    await navigator.clipboard.writeText("");
    button.click();
    const next = block.nextElementSibling;
    blocks.push([
      block.className,
      await navigator.clipboard.readText(),
      next?.matches(".command-output") ? next.textContent : "",
    ]);
  }
  return blocks;
}"""
_EXIT_ON_ERROR = (
    "import os, sys; "
    "sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit(1))"
)
_DONE = "-- pasted --"


class Block(NamedTuple):
    classes: str
    copied: str
    #: What the page shows as a command's output.
    output: str

    @property
    def is_python(self) -> bool:
        return "highlight-python" in self.classes.lower()


def copy_all(page: Page, url: str) -> list[Block]:
    """Copy what is meant to be run, which a listing of one of our files is not."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(url)
    return [Block(*each) for each in page.evaluate(_COPY)]


def verdicts(output: str) -> list[tuple[str, str]]:
    return re.findall(r"^(passed|failed) +(\S+)", output, re.MULTILINE)


def follow(blocks: list[Block], folder: Path) -> None:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {
        "cwd": folder,
        "env": os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    command = [sys.executable, "-iuc", _EXIT_ON_ERROR]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **options) as python:
        for block in blocks:
            if block.is_python:
                _paste(block.copied, python)
                continue
            done = subprocess.run(["bash", "-e"], input=f"{block.copied}\n", **options)
            said = f"{block.copied}\n{done.stdout[-3000:]}"
            status = re.search(r"^\(exit status (\d+)\)$", block.output, re.MULTILINE)
            assert done.returncode == (int(status[1]) if status else 0), said
            assert verdicts(done.stdout) == verdicts(block.output), said
            assert "with fuzz" not in done.stdout, said


def _paste(code: str, python: subprocess.Popen) -> None:
    print(code, f"print({_DONE!r})", sep="\n", file=python.stdin, flush=True)
    printed = ""
    while not printed.endswith(f"{_DONE}\n"):
        printed += (line := python.stdout.readline())
        assert line, f"{code}\n{printed[-3000:]}"

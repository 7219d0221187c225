"""What a tutorial's page says about its own run, as reStructuredText."""

import math
import re
from textwrap import indent

from opsmith.system.children import cores
from opsmith_site.tutorial import Outcome, Status

#: Marks what describes this build, and so does not belong in a notebook.
CLASS = "build-notice"

_WORDS_A_MINUTE = 150  # Slower than prose, since half of the words are code.


def orientation(outcome: Outcome) -> str:
    """Say, under the title, how long the page takes, what comes before it and what it needs."""
    tutorial = outcome.tutorial
    words = len(tutorial.script.read_text(encoding="utf-8").split())
    text = f"About {math.ceil(words / _WORDS_A_MINUTE)} min to read."
    if outcome.status is Status.PASSED:
        text += f" Its code ran in {outcome.seconds:.0f} s."
    if tutorial.after:
        text += f" Read first: :doc:`/tutorials/{tutorial.after}`."
    needs = (
        _plain(need.what) + (need.package and f" (``pip install {need.package}``)")
        for need in tutorial.requires
    )
    if tutorial.requires:
        text += f" It needs {'; '.join(needs)}."
    return f"\n.. container:: {CLASS} orientation\n\n   {text}\n"


def opening(outcome: Outcome) -> str:
    """Warn, under the title, about whatever on the page was not run."""
    if outcome.status is Status.FAILED:
        text = f"{_plain(f'It {outcome.reason}')}\n"
        if outcome.details:
            text += f"\n.. code-block:: none\n\n{indent(outcome.details, '   ')}\n"
        return _admonition("This tutorial failed", "error", text)
    if outcome.status is Status.NOT_RUN:
        text = _plain(
            f"{outcome.reason} Nothing below was checked, so it has no output."
        )
        return _admonition("This tutorial was not run", "warning", text)
    if outcome.missing:
        lacks = (
            f"The part that needs {need.what} was left out. {need.remedy}"
            for need in outcome.missing
        )
        return _admonition(
            "Part of this tutorial was not run", "warning", _plain(" ".join(lacks))
        )
    return ""


def closing(outcome: Outcome) -> str:
    if outcome.status is not Status.PASSED:
        return ""
    shown = ("torch", "executorch", "Python")
    versions = [
        f"{name} {outcome.versions[name]}" for name in shown if name in outcome.versions
    ]
    text = (
        f"This page ran with {', '.join(versions)} and "
        f"{outcome.versions['C++ compiler']}."
    )
    if any(cell.alone for cell in outcome.tutorial.cells):
        text += f" What it times ran alone, on {_processor()}."
    return f"\n.. container:: {CLASS}\n\n   {_plain(text)}\n"


def _processor() -> str:
    import torch

    return f"{cores()} cores of {torch.cpu.get_capabilities()['cpu_name']}"


def _admonition(title: str, kind: str, body: str) -> str:
    return f"\n.. admonition:: {title}\n   :class: {kind} {CLASS}\n\n{indent(body, '   ')}\n"


def _plain(text: str) -> str:
    """Escape text so that nothing in it is read as markup."""
    return re.sub(r"([^\w\s]|_)", r"\\\1", " ".join(text.split()))

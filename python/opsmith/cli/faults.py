"""Print a verdict on a model, and the steps that lead to it."""

import shlex
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from opsmith.gaps import Delegation, Gap, Verdict

_MAX_PLACES = 5
_MAX_OPERATORS = 6
_LABEL = 11
_BEFOREHAND = "before any fault showed, so `opsmith inspect` can list other operators"


def progress() -> Callable[[str], None]:
    started = time.monotonic()

    def show(step: str) -> None:
        click.echo(f"{time.monotonic() - started:4.0f} s  {step}", err=True)

    if sys.stderr.isatty():  # The first step is some seconds away.
        show("Starting")
    return show


def about_gap(gap: Gap) -> str:
    places = _first(gap.places, _MAX_PLACES)
    script = gap.script and shlex.join([sys.executable, gap.script])
    is_named = gap.kind == "kernel"  # Upstream's message then says no more than ours.
    listed = [
        ("Problem", gap.problem),
        ("Symptom", "" if is_named else gap.symptom),
        ("Called in" if gap.operator else "Where", "\n".join(places)),
        ("Tensors", gap.arguments),
        ("Way out", gap.remedy.advice),
        ("Reproduce", script),
    ]
    return f"{gap.operator or 'The model'}\n{textwrap.indent(rows(listed), '  ')}"


def about_run(verdict: Verdict) -> str:
    """Say what the program that ran right is like."""
    rewritten = ", ".join(verdict.rewritten)
    listed = [("Rewrote", rewritten and f"{rewritten}\n{_BEFOREHAND}")]
    listed += delegation_rows(verdict.delegation) if verdict.delegation else []
    listed.append(("Noise", str(verdict.signal_to_noise or "").replace(", ", ",\n")))
    return rows([*listed, *(("Note", note) for note in verdict.notes)])


def delegation_rows(delegation: Delegation) -> list[tuple[str, str]]:
    left = [f"{name} ×{count}" for name, count in delegation.left.items()]
    splits = list(dict.fromkeys(delegation.splits))
    return [
        ("XNNPACK", str(delegation)),
        ("Kernels", ", ".join(_first(left, _MAX_OPERATORS))),
        ("Split by", "\n".join(_first(splits, _MAX_PLACES))),
    ]


def _first(listed: Sequence[str], count: int) -> list[str]:
    more = len(listed[count:])
    return [*listed[:count], *[f"and {more} more"] * bool(more)]


def rows(listed: Sequence[tuple[str, str]]) -> str:
    return "\n".join(
        f"{label:{_LABEL}}" + text.replace("\n", "\n" + " " * _LABEL)
        for label, text in listed
        if text
    )


def about_ways_out(verdict: Verdict) -> str:
    """Say what was done about each fault."""
    applied = (
        rows([("Fault", _headline(gap)), ("Way out", gap.remedy.advice)])
        for gap in verdict.gaps
    )
    return "".join(f"{each}\n" for each in applied)


def about_refusal(
    verdict: Verdict, done: str, file: Path, imports: Sequence[str], trust: bool
) -> str:
    parts = [*map(about_gap, verdict.gaps), f"Nothing was {done}."]
    if verdict.command == "new" or done == "timed":
        parts += filter(None, [next_step(verdict, file, imports, trust)])
    return "\n\n".join(parts)


def next_step(verdict: Verdict, file: Path, imports: Sequence[str], trust: bool) -> str:
    if verdict.command == "new":
        purpose, words = (
            "one project with all the missing kernels",
            ["new", "DIR", "--for", str(file)],
        )
    elif verdict.command:
        purpose = "a folder that an app builds" + ", with the ways out" * bool(
            verdict.gaps
        )
        words = ["pack", str(file), "--out", "OUT"]
    else:
        return ""
    words += [word for module in imports for word in ("--import", module)]
    return (
        f"For {purpose}:\n\n    {shlex.join(['opsmith', *words, *['--trust'] * trust])}"
    )


def _headline(gap: Gap) -> str:
    return f"{gap.operator}: " * bool(gap.operator) + gap.problem

"""opsmith check"""

import contextlib
import json
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opsmith.check import DEEP_STAGES, STAGES, Checker, Finding, Report, Stage, watching
from opsmith.check.checker import DEFAULT_TIMEOUT
from opsmith.check.report import FAILED, NOT_RUN, PASSED
from opsmith.cli.examples import Command
from opsmith.cli.status import FAULT, refusing_bad_input
from opsmith.errors import OpsmithError
from opsmith.project.description import MODEL
from opsmith.project.reading import description_file, read_project

if TYPE_CHECKING:
    from rich.console import Console

_STYLES = {PASSED: "green", FAILED: "bold red", NOT_RUN: "dim"}
_LABEL_WIDTH = 11


@click.command(
    cls=Command,
    examples="""
    # Run every stage.
    opsmith check my_op

    # After each edit, check one operator as far as its values.
    opsmith check my_op --operator blend --until values --watch

    # Before you ship, add the sanitizers and Arm.
    opsmith check my_op --deep
    """,
)
@click.argument(
    "project", metavar="[DIR]", default=".", type=click.Path(path_type=Path)
)
@click.option(
    "--until",
    type=click.Choice(STAGES),
    default=STAGES[-1],
    metavar="STAGE",
    help=f"Stop after this stage: {', '.join(STAGES)}.",
)
@click.option(
    "--stage",
    multiple=True,
    type=click.Choice(STAGES + DEEP_STAGES),
    metavar="STAGE",
    help="Run only this stage, and those that it needs.",
)
@click.option(
    "--operator",
    multiple=True,
    metavar="NAME",
    help="Check only this operator, and not the model. The namespace may be left out.",
)
@click.option(
    "--deep",
    is_flag=True,
    help="Also search for longer, and run the core under sanitizers, on Arm, on a "
    "Cortex-M and on 2^31 elements.",
)
@click.option("--fresh", is_flag=True, help="Reuse no pass of an earlier check.")
@click.option("--watch", is_flag=True, help="Check again whenever a file changes.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="The limit for each step of a stage. A build gets ten times as long. The "
    f"default is {DEFAULT_TIMEOUT:g}, and more for the steps of a large model.",
)
def check(project: Path, watch: bool, as_json: bool, **options: Any) -> None:
    """Take the operators in DIR through every stage, and say which one broke.

    DIR holds an opsmith.toml, or is such a file.
    """
    from rich.console import Console

    if watch and as_json:
        raise click.UsageError(
            "--json prints one document, so it cannot go with --watch."
        )
    console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    with refusing_bad_input(as_json), Checker(preload=watch) as checker:
        if watch:
            _watch(console, checker, project, options)
        elif as_json:
            report = checker.check(project, **options)
            click.echo(json.dumps(report.to_json(), indent=2))
        else:
            report = _show(console, checker, project, options)
    if not watch and not report.ok:
        raise SystemExit(FAULT)


class _Outdated(Exception):
    """A source was edited, so the check that is running no longer matters."""


def _watch(
    console: "Console", checker: Checker, project: Path, options: dict[str, Any]
) -> None:
    watcher = watching.Watcher(description_file(project).parent)
    changed: set[Path] = set()
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                _check_again(console, checker, project, options, watcher, changed)
            except OpsmithError as error:
                if not changed:  # The first check: the call itself is unusable.
                    raise
                console.print(str(error), style="red")  # It may be only half edited.
            except _Outdated:
                console.print("A source has changed.", style="dim")
            watcher.include(checker.sources)
            console.print("Watching for changes. Press Ctrl-C to stop.\n", style="dim")
            changed = watcher.wait()


def _check_again(
    console: "Console",
    checker: Checker,
    project: Path,
    options: dict[str, Any],
    watcher: watching.Watcher,
    changed: set[Path],
) -> None:
    """An edited kernel gets its answer first. Only a whole check says that all is well."""
    described = read_project(project)
    watcher.include(watching.built_elsewhere(described))
    first = [] if options["operator"] else watching.affected(described, changed)
    if not 0 < len(first) < len(described.operators):
        _show(console, checker, project, options)
        return
    console.print(f"Checking {', '.join(first)} first.", style="dim")

    def give_way() -> None:
        if watcher.is_source_edited():
            raise _Outdated

    if _show(console, checker, project, options | {"operator": first}, is_part=True).ok:
        _show(console, checker, project, options, after_stage=give_way)


def _show(
    console: "Console",
    checker: Checker,
    project: Path,
    options: dict[str, Any],
    *,
    is_part: bool = False,
    after_stage: Callable[[], None] = lambda: None,
) -> Report:
    described = read_project(project)
    labels = {d.name: d.operator.overloaded_name for d in described.operators}
    labels |= {MODEL: "(model)"} if described.model else {}
    width = max(map(len, labels.values())) + 1 if len(labels) > 1 else 0

    def show_stage(stage: Stage) -> None:
        label = labels.get(stage.operator or "", "").ljust(width)[:width]
        seconds = "" if stage.status == NOT_RUN else f"{stage.seconds:.1f} s"
        seconds = "reused" if seconds and stage.reused else seconds
        console.print(f"{stage.status:8}", style=_STYLES[stage.status], end="")
        console.print(f"{stage.name:12}{label}{seconds:>7}  ", end="")
        console.print(stage.note, style="dim")
        after_stage()

    started = time.monotonic()
    report = checker.check(project, on_stage=show_stage, **options)
    taken = f"{time.monotonic() - started:.1f} s"
    console.print()
    if report.failure and report.failure.finding:
        _show_finding(console, report.failure.finding)
    elif is_part:
        console.print(f"That passed, in {taken}. Checking the whole project.")
    else:
        console.print(f"All is well, in {taken}.", style="green")
        console.print(f"Not tried: {', '.join(report.untried)}.", style="dim")
        for operator, limits in report.limits.items():
            for limit in limits:
                console.print(f"  Nor, for {labels[operator]}: {limit}.", style="dim")
    return report


def _show_finding(console: "Console", finding: Finding) -> None:
    for label, text in finding.rows():
        if label in ("Cause", "Fix"):  # Commands and compiler output must stay whole.
            width = max(console.width - _LABEL_WIDTH, 40)
            text = textwrap.fill(
                text, width, break_long_words=False, break_on_hyphens=False
            )
        console.print(label.ljust(_LABEL_WIDTH), style="bold", end="")
        console.print(text.replace("\n", "\n" + " " * _LABEL_WIDTH))

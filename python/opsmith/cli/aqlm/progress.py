"""Show a quantization's progress: a bar on a terminal, and a few lines in a log."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from opsmith.aqlm.quantization import Progress

_LABELS = {
    "sampling": "Writing calibration text, token",
    "measuring": "Measuring what matters, window",
    "resuming": "Resuming, block",
    "quantizing": "Quantizing, block",
    "tuning": "Fine-tuning, window",
}
_LINES_A_STAGE = 6


@contextlib.contextmanager
def showing_progress(shown: bool) -> Iterator[Callable[["Progress"], None]]:
    if not shown:
        yield lambda progress: None
    elif sys.stderr.isatty():
        from rich import console
        from rich import progress as bars

        columns = (bars.BarColumn(20), bars.TextColumn("{task.description}"))
        with bars.Progress(*columns, console=console.Console(stderr=True)) as bar:
            task = bar.add_task("Loading", total=None)
            yield lambda p: bar.update(
                task, description=_describe(p), completed=p.done, total=p.total
            )
    else:
        marks: set[int] = set()

        def log(progress: "Progress") -> None:
            mark = _LINES_A_STAGE * progress.done // progress.total
            # A stage starts with no estimate, and the first is worth a line of its own.
            if progress.seconds_left is None:
                marks.clear()
            elif mark not in marks:
                marks.add(mark)
                click.echo(_describe(progress), err=True)

        yield log


def _describe(progress: "Progress") -> str:
    if progress.stage not in _LABELS:
        return "Writing the checkpoint"
    text = f"{_LABELS[progress.stage]} {progress.done} of {progress.total}"
    if progress.error is not None:
        text += f", error {progress.error:.1%}"
    if progress.divergence is not None:
        text += f", divergence {progress.divergence:.3f}"
    if progress.seconds_left:
        minutes, seconds = divmod(round(progress.seconds_left), 60)
        text += f", about {minutes}:{seconds:02} left"
    return text

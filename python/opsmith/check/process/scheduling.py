"""Give the results of a check's steps in order, from earlier passes or from new runs."""

import contextlib
import os
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from opsmith.check.pipeline import Job, Step
from opsmith.check.process.run import Run
from opsmith.check.report import FAILED, Stage

# Each takes up to a gigabyte, and some of them several threads.
_AT_ONCE = min(max(os.cpu_count() or 1, 2), 4)
_POLL_SECONDS = 0.01


def results(
    order: Sequence[Step],
    known: dict[Step, Stage],
    jobs: Sequence[Job],
    start: Callable[[Job], Run],
    on_pass: Callable[[Run], None],
) -> Generator[Stage, None, None]:
    """Yield a stage for each step, running ``jobs`` for those that are not ``known``.

    A job may start before what it needs has passed. If that fails, it is reported first.
    """
    place = {step: position for position, step in enumerate(order)}
    waiting, running, end = list(jobs), list[Run](), len(order)
    with contextlib.ExitStack() as stack:
        for step in order:
            while step not in known:
                while waiting and len(running) < _AT_ONCE:
                    job = waiting.pop(0)
                    # What comes after a failure would never be reported.
                    name = job.subjects[0].name
                    if stages := [s for s in job.stages if place[s, name] < end]:
                        running.append(
                            stack.enter_context(
                                start(replace(job, stages=tuple(stages)))
                            )
                        )
                time.sleep(_POLL_SECONDS)
                for run in running:
                    for stage in run.advance():
                        known[stage.name, stage.operator] = stage
                        if stage.status == FAILED:
                            end = min(end, place[stage.name, stage.operator])
                for run in [
                    r for r in running if not r.waiting or place[r.waiting[0]] > end
                ]:
                    running.remove(run)
                    run.close()
                    if run.has_passed:
                        on_pass(run)
            yield known[step]

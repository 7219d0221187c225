"""Run several tutorials at once, except those that need the machine to themselves."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from opsmith_site.report import Progress
from opsmith_site.runner import Runner
from opsmith_site.tutorial import Outcome, Tutorial

# Each takes a gigabyte or two, and compiles on every core.
_MOST_AT_ONCE = 4


def settle_all(
    runner: Runner,
    tutorials: list[Tutorial],
    is_selected: Callable[[Tutorial], bool],
    jobs: int,
) -> list[Outcome]:
    """Return the outcomes in the tutorials' order. ``jobs`` of 0 means one a core."""
    # A raised limit marks a long one, which would leave cores idle if it began late.
    queue = sorted(tutorials, key=lambda each: (each.alone, -each.time_limit))
    outcomes: dict[str, Outcome] = {}

    def settle(tutorial: Tutorial) -> None:
        progress = Progress(tutorial, queue.index(tutorial) + 1, len(queue))
        outcomes[tutorial.name] = outcome = runner.settle(
            tutorial, selected=is_selected(tutorial), on_start=progress.start
        )
        progress.finish(outcome)

    with ThreadPoolExecutor(jobs or min(_cores(), _MOST_AT_ONCE)) as pool:
        try:
            list(pool.map(settle, [each for each in queue if not each.alone]))
        except BaseException:
            runner.stop()  # Ctrl-C reaches this thread alone.
            raise
    for tutorial in queue:
        if tutorial.alone:
            settle(tutorial)
    return [outcomes[tutorial.name] for tutorial in tutorials]


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

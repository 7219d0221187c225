"""Run several tutorials at once, except for cells that need the machine to themselves."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from opsmith.system.children import cores
from opsmith_site.execution import Run
from opsmith_site.report import Progress
from opsmith_site.runner import Due, Runner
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
    progress = Progress(len(tutorials))
    outcomes: dict[str, Outcome] = {}
    queue: list[Due] = []

    def finish(outcome: Outcome) -> None:
        outcomes[outcome.tutorial.name] = outcome
        progress.finish(outcome)

    for tutorial in tutorials:
        found = runner.recall(tutorial, selected=is_selected(tutorial))
        if isinstance(found, Due):
            queue.append(found)
        else:
            finish(found)
    # A long one would leave cores idle if it began late. A raised limit marks one.
    queue.sort(key=lambda due: (-due.tutorial.time_limit, -due.last_seconds))

    def advance(due: Due, run: Run, threads: int) -> None:
        if not run.has_started:
            progress.start(due.tutorial, due.cause)
        if outcome := run.advance(threads):
            finish(runner.record(due, outcome))

    with runner.preparing(queue) as runs:
        sharing = [(due, run) for due, run in runs if not run.wants_machine]
        at_once = max(1, min(len(sharing), jobs or min(cores(), _MOST_AT_ONCE)))
        # Threads that must share a core spend their time waiting for each other.
        threads = max(1, cores() // at_once)
        with ThreadPoolExecutor(at_once) as pool:
            try:
                list(pool.map(lambda pair: advance(pair[0], pair[1], threads), sharing))
            except BaseException:
                runner.stop()  # Ctrl-C reaches this thread alone.
                raise
        for due, run in runs:
            if run.wants_machine:
                advance(due, run, cores())
    return [outcomes[tutorial.name] for tutorial in tutorials]

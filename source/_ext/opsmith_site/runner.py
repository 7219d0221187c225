"""Decide, for each tutorial, whether to run it, reuse its last run or leave it out."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import opsmith
from opsmith.build import find_toolchain
from opsmith_site import records
from opsmith_site.execution import Run
from opsmith_site.forking import TutorialServers
from opsmith_site.inputs import Scope
from opsmith_site.requirements import Requirement
from opsmith_site.tutorial import Outcome, Status, Tutorial


@dataclass(frozen=True)
class Due:
    """A tutorial that has to run."""

    tutorial: Tutorial
    cause: str
    #: How long its last passed run took, or 0.
    last_seconds: float
    tools: dict[str, str | None]
    missing: list[Requirement]


class Runner:
    def __init__(self, root: Path, records: Path, strict: bool) -> None:
        self._root = root
        self._records = records
        self._strict = strict
        self._toolchain = find_toolchain()
        self._stop = threading.Event()
        package = [Path(opsmith.__file__).parent, opsmith.cpp_dir("template").parent]
        self._scope = Scope(roots=[root, *package], outputs=[records.parent])

    def recall(self, tutorial: Tutorial, *, selected: bool) -> Outcome | Due:
        """Return the tutorial's outcome, if that is known without running it."""
        folder = self._records / tutorial.name
        needs = (*tutorial.requires, *tutorial.optional)
        if not selected and not folder.exists():
            return _left_out(tutorial)  # Looking for requirements can mean a download.

        found = {need.what: need.version() for need in needs}
        missing = [need for need in needs if found[need.what] is None]
        unexcused = [need for need in missing if not need.excusable]
        if selected and self._strict and unexcused:
            lacks = " ".join(
                f"It needs {need.what}. {need.remedy}" for need in unexcused
            )
            reason = f"lacks a requirement in a strict build. {lacks}"
            return Outcome(tutorial, Status.FAILED, reason, missing=missing)
        if required := [need for need in missing if need in tutorial.requires]:
            reason = " ".join(
                f"It needs {need.what}. {need.remedy}" for need in required
            )
            return Outcome(tutorial, Status.NOT_RUN, reason, missing=missing)

        tools = {**self._toolchain.identity(), **found}
        outcome = records.load(tutorial, folder, tools)
        if isinstance(outcome, Outcome):
            return self._completed(outcome, missing)
        if not selected:
            return _left_out(tutorial)
        return Due(tutorial, outcome, records.seconds(folder), tools, missing)

    @contextlib.contextmanager
    def preparing(self, queue: list[Due]) -> Iterator[list[tuple[Due, Run]]]:
        """Give each tutorial a run, not yet started. None outlives the block."""
        with contextlib.ExitStack() as stack:
            runs = []
            if queue:
                servers = TutorialServers(self._records)
                stack.enter_context(servers)
            for due in queue:
                folder = self._records / due.tutorial.name
                run = Run(due.tutorial, folder, self._root, servers, self._stop)
                runs.append((due, stack.enter_context(run)))
            yield runs

    def record(self, due: Due, outcome: Outcome) -> Outcome:
        """Keep a run for later builds, if it passed."""
        if outcome.status is Status.PASSED:
            records.save(outcome, due.tools, self._scope)
        return self._completed(outcome, due.missing)

    def stop(self) -> None:
        """End the runs that other threads are waiting for."""
        self._stop.set()

    def _completed(self, outcome: Outcome, missing: list[Requirement]) -> Outcome:
        outcome.missing = missing
        outcome.versions = self._toolchain.versions
        return outcome


def _left_out(tutorial: Tutorial) -> Outcome:
    reason = "It was left out of this build. A plain make html runs it."
    return Outcome(tutorial, Status.NOT_RUN, reason)

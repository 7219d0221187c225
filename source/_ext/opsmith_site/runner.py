"""Decide, for each tutorial, whether to run it, reuse its last run or leave it out."""

import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

import opsmith
from opsmith.build import find_toolchain
from opsmith_site import records
from opsmith_site.execution import execute
from opsmith_site.tutorial import Outcome, Status, Tutorial


class Runner:
    def __init__(self, root: Path, records: Path, strict: bool) -> None:
        self._root = root
        self._records = records
        self._strict = strict
        self._toolchain = find_toolchain()
        self._stop = threading.Event()
        self._looking = threading.Lock()
        # A file that a tutorial reads under one of these is something it depends on.
        self._traced = [
            root,
            Path(opsmith.__file__).parent,
            opsmith.cpp_dir("template").parent,
        ]

    def settle(
        self, tutorial: Tutorial, *, selected: bool, on_start: Callable[[str], None]
    ) -> Outcome:
        """Return the tutorial's outcome; ``on_start`` hears why it has to run."""
        folder = self._records / tutorial.name
        needs = (*tutorial.requires, *tutorial.optional)
        if not selected and not folder.exists():
            return _left_out(tutorial)  # Looking for requirements can mean a download.

        with self._looking:  # So that a model is downloaded once.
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
        if isinstance(outcome, str):
            if not selected:
                return _left_out(tutorial)
            on_start(outcome)
            outcome = self._run(tutorial, folder, tools)
        outcome.missing = missing
        outcome.versions = self._toolchain.versions
        return outcome

    def stop(self) -> None:
        """End the runs that other threads are waiting for."""
        self._stop.set()

    def _run(
        self, tutorial: Tutorial, folder: Path, tools: dict[str, str | None]
    ) -> Outcome:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        started_ns = time.time_ns()
        outcome = execute(tutorial, folder, self._root, self._traced, self._stop)
        if outcome.status is Status.PASSED:
            records.save(outcome, tools, started_ns)
        return outcome


def _left_out(tutorial: Tutorial) -> Outcome:
    reason = "It was left out of this build. A plain make html runs it."
    return Outcome(tutorial, Status.NOT_RUN, reason)

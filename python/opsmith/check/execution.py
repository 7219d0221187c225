"""One check: build the project, and then run or reuse each job."""

import contextlib
import dataclasses
import shutil
import threading
import time
from collections.abc import Generator
from pathlib import Path

from opsmith.check import pipeline
from opsmith.check.events import DATA_FILE, KEPT_FOLDER
from opsmith.check.faults import DEEP_HINT, Failed
from opsmith.check.pipeline import Job, Step
from opsmith.check.process import scheduling
from opsmith.check.process.run import Launcher, Run
from opsmith.check.products import Products
from opsmith.check.report import FAILED, NOT_RUN, PASSED, Stage
from opsmith.check.reuse.passes import Passes
from opsmith.check.stages import build, toolchain
from opsmith.project.description import Description, Project

# A first build can take far longer than any call of an operator should.
_BUILD_TIMEOUTS = 10
# A build that takes longer has compiled something, so there will be stages to run.
_IDLE_BUILD_SECONDS = 0.6


@dataclasses.dataclass
class Execution:
    project: Project
    subjects: tuple[Description, ...]
    wanted: list[str]
    launcher: Launcher
    is_fresh: bool
    keep_model: Path | None
    #: Whether to do the imports of reused jobs too, for a later check.
    preload: bool
    products: Products = dataclasses.field(default_factory=Products)

    def stages(self) -> Generator[Stage, None, None]:
        subjects = tuple(map(Description.with_every_file, self.subjects))
        order = [step for step in pipeline.steps(self.wanted, subjects) if step[1]]
        jobs = pipeline.jobs(order, subjects)
        name, started = "toolchain", time.monotonic()
        try:
            note, tools = toolchain.run(subjects[0])
            yield Stage(name, PASSED, time.monotonic() - started, note)
            if "build" not in self.wanted:
                return
            name, started = "build", time.monotonic()
            self._build(jobs)
        except Failed as failed:
            seconds = time.monotonic() - started
            yield Stage(name, FAILED, seconds, finding=failed.finding)
            return
        is_built = self.products.sources or self.products.packages
        status, note = (PASSED, "") if is_built else (NOT_RUN, "nothing to build")
        yield Stage(name, status, time.monotonic() - started, note)

        by_name = {subject.name: subject for subject in subjects}
        known: dict[Step, Stage] = {
            (stage, whose): Stage(stage, NOT_RUN, note=reason, operator=whose)
            for stage, whose in order
            if (reason := pipeline.why_inapplicable(stage, by_name[str(whose)]))
        }
        circumstances = {"tools": tools, "launcher": self.launcher.identity}
        passes = Passes(self.project.file, self.products, circumstances)
        yield from self._results(order, known, jobs, passes)

    def _build(self, jobs: list[Job]) -> None:
        """The fork server does its imports meanwhile."""
        warming = threading.Timer(_IDLE_BUILD_SECONDS, self.launcher.prepare, [jobs])
        warming.start()
        try:
            self.products = build.run(
                self.project,
                self.launcher.folder,
                with_runner="runner" in self.wanted,
                timeout=_BUILD_TIMEOUTS * self.launcher.timeout,
            )
        finally:
            warming.cancel()
            warming.join()

    def _results(
        self,
        order: list[Step],
        known: dict[Step, Stage],
        jobs: list[Job],
        passes: Passes,
    ) -> Generator[Stage, None, None]:
        due, runs, timeout = [], list[Run](), self.launcher.timeout
        for job in jobs:
            if stages := not self.is_fresh and passes.recall(job, timeout):
                known |= {(stage.name, stage.operator): stage for stage in stages}
                self._hand_over(passes.kept(job))
            else:
                due.append(job)

        def start(job: Job) -> Run:
            passes.forget(job)  # If it fails now, it did not deserve that pass.
            runs.append(self._start(job))
            return runs[-1]

        def on_pass(run: Run) -> None:
            self._hand_over(run.folder / KEPT_FOLDER)
            passes.save(run.job, run.stages, run.folder, run.started_ns, timeout)

        self.launcher.prepare([*due, *jobs] if self.preload else due)
        with contextlib.closing(
            scheduling.results(order, known, due, start, on_pass)
        ) as results:
            for stage in results:
                if stage.finding and stage.name in pipeline.CALLING_STAGES:
                    results.close()
                    run = next(run for run in runs if stage in run.stages)
                    if run.has_crashed:
                        stage, run = self._explained(stage, run)
                    if "sanitizers" in self.wanted:
                        stage = self._located(stage, run)
                yield stage

    def _start(self, job: Job, suspect: Path | None = None) -> Run:
        patience = _BUILD_TIMEOUTS if job.is_deep else 1
        return self.launcher.start(job, self.products, patience, suspect)

    def _hand_over(self, kept: Path) -> None:
        if self.keep_model and kept.is_dir():
            shutil.copytree(kept, self.keep_model, dirs_exist_ok=True)

    def _explained(self, stage: Stage, crashed: Run) -> tuple[Stage, Run]:
        """Have a new process make experiments on the call that crashed."""
        (job,) = pipeline.jobs([("values", stage.operator)], crashed.job.subjects)
        with self._start(job, crashed.folder / DATA_FILE) as run:
            second = run.finish()[0].finding
        if not second or second.entry in ("hang", "python-error"):
            return stage, crashed
        return dataclasses.replace(stage, finding=second), run

    def _located(self, stage: Stage, failed: Run) -> Stage:
        """Give a failed call to the sanitizers, which may know the line."""
        finding, call = stage.finding, failed.folder / DATA_FILE
        if not finding or finding.entry == "hang" or not call.is_file():
            return stage
        (job,) = pipeline.jobs([("sanitizers", stage.operator)], failed.job.subjects)
        with self._start(job, call) as run:
            second = run.finish()[0].finding
        if not second or second.entry not in ("undefined-behavior", "data-race"):
            return stage
        found = dataclasses.replace(
            finding,
            fix=finding.fix.removesuffix(DEEP_HINT).strip(),
            file=second.file,
            symptom=second.symptom,
            reproduce=second.reproduce,
        )
        return dataclasses.replace(stage, finding=found)

"""Take a project through the pipeline: build it, and run or reuse each job."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Self

from opsmith.check import pipeline
from opsmith.check.diagnoses.writing import require_room
from opsmith.check.events import DATA_FILE, KEPT_FOLDER
from opsmith.check.faults import DEEP_HINT, Failed
from opsmith.check.pipeline import DEEP_STAGES, STAGES, Job, Step
from opsmith.check.process import scheduling
from opsmith.check.process.run import Launcher, Run
from opsmith.check.products import Products
from opsmith.check.report import FAILED, NOT_RUN, PASSED, Report, Stage
from opsmith.check.reuse.passes import Passes, installation
from opsmith.check.stages import build, toolchain
from opsmith.errors import OpsmithError
from opsmith.project.description import Description, DescriptionError, Project
from opsmith.project.reading import read_project
from opsmith.system.forking import ForkServers
from opsmith.system.paths import cache_dir, remove_unused

DEFAULT_TIMEOUT = 120.0

# A first build can take far longer than any call of an operator should.
_BUILD_TIMEOUTS = 10
# A build that takes longer has compiled something, so there will be stages to run.
_IDLE_BUILD_SECONDS = 0.6
_FAILURE_DAYS = 7

Place = str | os.PathLike[str]


class Checker:
    """Checks projects again and again, importing PyTorch and ExecuTorch only once.

    Use it as a context manager. Each check still loads the operator in a new process.
    """

    def __init__(self) -> None:
        self._servers: ForkServers | None = None
        #: The sources and headers of the last build that succeeded.
        self.sources: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker processes."""
        if self._servers:
            self._servers.close()
        self._servers = None

    def check(
        self,
        project: Place = ".",
        *,
        until: str = STAGES[-1],
        timeout: float = DEFAULT_TIMEOUT,
        on_stage: Callable[[Stage], None] | None = None,
        operator: str | Sequence[str] = (),
        deep: bool = False,
        keep_model: Place | None = None,
        stage: str | Sequence[str] = (),
        fresh: bool = False,
    ) -> Report:
        """Do what :func:`check` does.

        :param on_stage: Hears of each stage as it ends.
        :param keep_model: A folder for the model's program, and a call that it got right.
        """
        wanted = _wanted(until, _names(stage), deep)
        described = read_project(project)
        subjects = described.select(_names(operator))
        if described.model and len(subjects) == len(described.operators):
            subjects += (described.model,)
        self._servers = self._servers or ForkServers()
        folder, done = _run_folder(), list[Stage]()
        launcher = Launcher(self._servers, installation(), folder, timeout)
        current = _Check(described, subjects, wanted, launcher, fresh, keep_model)
        try:
            with contextlib.closing(current.stages()) as stages:
                for result in stages:
                    if result.name == "build" and result.status != FAILED:
                        self.sources = [Path(path) for path in current.products.sources]
                    if result.finding:
                        require_room(folder)
                    done.append(result)
                    if on_stage:
                        on_stage(result)
                    if result.status == FAILED:
                        break
        except (OSError, OpsmithError):
            require_room(folder)
            raise
        finally:
            if not any(result.status == FAILED for result in done):
                shutil.rmtree(folder, ignore_errors=True)
        ended = {(result.name, result.operator): result for result in done}
        listed = STAGES + DEEP_STAGES * (deep or wanted[-1] in DEEP_STAGES)
        return Report(
            tuple(
                ended.get((name, whose), Stage(name, NOT_RUN, operator=whose))
                for name, whose in pipeline.steps(listed, subjects)
            )
        )


@dataclasses.dataclass
class _Check:
    project: Project
    subjects: tuple[Description, ...]
    wanted: list[str]
    launcher: Launcher
    is_fresh: bool
    keep_model: Place | None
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

        self.launcher.prepare(due)
        with contextlib.closing(
            scheduling.results(order, known, due, start, on_pass)
        ) as results:
            for stage in results:
                if (
                    stage.finding
                    and stage.name == "values"
                    and "sanitizers" in self.wanted
                ):
                    results.close()
                    run = next(run for run in runs if stage in run.stages)
                    stage = self._located(stage, run)
                yield stage

    def _start(self, job: Job, suspect: Path | None = None) -> Run:
        patience = _BUILD_TIMEOUTS if job.is_deep else 1
        return self.launcher.start(job, self.products, patience, suspect)

    def _hand_over(self, kept: Path) -> None:
        if self.keep_model and kept.is_dir():
            shutil.copytree(kept, self.keep_model, dirs_exist_ok=True)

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


def check(
    project: Place = ".",
    *,
    until: str = STAGES[-1],
    timeout: float = DEFAULT_TIMEOUT,
    operator: str | Sequence[str] = (),
    deep: bool = False,
    stage: str | Sequence[str] = (),
    fresh: bool = False,
) -> Report:
    """Take a project's operators through the stages, stopping at the first that fails.

    The operator is loaded only in child processes, so its crash or hang is a finding.

    :param project: A description file, or a folder that holds ``opsmith.toml``.
    :param until: The last stage to run.
    :param timeout: Seconds for each step of a stage. A build gets ten times as long.
    :param operator: The names of those to check. The default is all, and the model.
    :param deep: Go on to the sanitizers and to Arm.
    :param stage: Run only these stages, and those that they need.
    :param fresh: Reuse no earlier pass.
    :raises DescriptionError: The description is missing or unusable.
    """
    with Checker() as checker:
        return checker.check(
            project,
            until=until,
            timeout=timeout,
            operator=operator,
            deep=deep,
            stage=stage,
            fresh=fresh,
        )


def assert_passes(project: Place = ".", **options: Any) -> None:
    """For a test suite: :func:`check`, raising ``AssertionError`` with the diagnosis."""
    __tracebackhide__ = True
    report = check(project, **options)
    if not report.ok:
        raise AssertionError(str(report))


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _wanted(until: str, chosen: list[str], deep: bool) -> list[str]:
    for name, known in (
        (until, STAGES),
        *((one, STAGES + DEEP_STAGES) for one in chosen),
    ):
        if name not in known:
            raise DescriptionError(
                f"{name!r} is not a stage. They are: {', '.join(known)}."
            )
    if chosen and until != STAGES[-1]:
        raise DescriptionError("Name the stages to run, or the last one, but not both.")
    wanted = pipeline.with_prerequisites(chosen or STAGES[: STAGES.index(until) + 1])
    return pipeline.with_prerequisites(
        [*wanted, *DEEP_STAGES * (deep and "values" in wanted)]
    )


def _run_folder() -> Path:
    """Make a folder for one check. A failed check's is kept, for its reproducer."""
    runs = cache_dir() / "checks"
    try:
        runs.mkdir(parents=True, exist_ok=True)
        remove_unused(runs, _FAILURE_DAYS)
        return Path(tempfile.mkdtemp(prefix="run-", dir=runs))
    except OSError as error:
        raise DescriptionError(
            f"Cannot write to the cache ({error}); set OPSMITH_CACHE to another folder."
        ) from None

"""Decide which stages to run, and gather their results in a report."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from opsmith.check import pipeline
from opsmith.check.diagnoses.writing import require_room
from opsmith.check.execution import Execution
from opsmith.check.pipeline import DEEP_STAGES, STAGES
from opsmith.check.process.run import Launcher
from opsmith.check.report import FAILED, NOT_RUN, Report, Stage
from opsmith.check.reuse.passes import installation
from opsmith.errors import OpsmithError
from opsmith.project.description import DescriptionError
from opsmith.project.reading import read_project
from opsmith.system.forking import ForkServers
from opsmith.system.paths import cache_dir, remove_unused

DEFAULT_TIMEOUT = 120.0

_FAILURE_DAYS = 7

Place = str | os.PathLike[str]


class Checker:
    """Checks projects again and again, importing PyTorch and ExecuTorch only once.

    Use it as a context manager. Each check still loads the operator in a new process.

    :param preload: Start those imports even in a check that reuses every pass, so that
        the next need not wait for them.
    """

    def __init__(self, *, preload: bool = False) -> None:
        self._preload = preload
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
        timeout: float | None = None,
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
        if described.model and not operator:
            subjects += (described.model,)
        self._servers = self._servers or ForkServers()
        folder, done = _run_folder(), list[Stage]()
        launcher = Launcher(
            self._servers,
            installation(),
            folder,
            timeout or DEFAULT_TIMEOUT,
            timeout is None,
        )
        kept = Path(keep_model) if keep_model else None
        current = Execution(
            described, subjects, wanted, launcher, fresh, kept, self._preload
        )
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


def check(
    project: Place = ".",
    *,
    until: str = STAGES[-1],
    timeout: float | None = None,
    operator: str | Sequence[str] = (),
    deep: bool = False,
    stage: str | Sequence[str] = (),
    fresh: bool = False,
) -> Report:
    """Take a project's operators through the stages, stopping at the first that fails.

    The operator is loaded only in child processes, so its crash or hang is a finding.

    :param project: A description file, or a folder that holds ``opsmith.toml``.
    :param until: The last stage to run.
    :param timeout: Seconds for each step of a stage. A build gets ten times as long. The
        default is 120, and more for the steps of a large model.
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

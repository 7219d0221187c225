"""The parent's side of a job's process.

The process appends events to a file as it goes, so what it was doing survives its crash.
"""

import contextlib
import json
import os
import pickle
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from opsmith.build.preloading import GUARD, PAUSES, TRACER, preloading
from opsmith.check.diagnoses import registering
from opsmith.check.events import EVENTS_FILE, JOB_FILE, LOG_FILE, TRACE_FILE, log_since
from opsmith.check.faults import ENTRIES
from opsmith.check.pipeline import Job
from opsmith.check.products import Products
from opsmith.check.report import FAILED, Finding, Stage
from opsmith.check.reuse.passes import job_environment
from opsmith.errors import OpsmithError
from opsmith.system.forking import Fork, ForkServers, Server
from opsmith.system.processes import describe_exit
from opsmith.system.traces import LOGS_VARIABLE

_POLL_SECONDS = 0.01
_START_UP_SECONDS = 600
_MAX_LOG_BYTES = 64 << 20


@dataclass
class Launcher:
    servers: ForkServers
    #: A server that imported other packages than these is of no use.
    installation: str
    #: The check's own.
    folder: Path
    timeout: float
    #: Whether the steps of a large model may take longer than that.
    may_grow: bool = False

    @property
    def identity(self) -> list[object]:
        return [self.installation, preloading([GUARD], {})]

    def prepare(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self._server.prepare([step for job in jobs for step in job.preparation])

    def start(
        self, job: Job, products: Products, patience: int, suspect: Path | None
    ) -> "Run":
        folder = Path(tempfile.mkdtemp(prefix=f"{job.process}-", dir=self.folder))
        (folder / JOB_FILE).write_bytes(pickle.dumps((job, products, suspect)))
        (folder / "tmp").mkdir()
        for name in (EVENTS_FILE, TRACE_FILE):
            (folder / name).touch()
        # The programs that it starts are traced, but have no guard zones.
        environment = self._environment | preloading([TRACER], self._environment)
        logs = filter(None, [str(folder / TRACE_FILE), os.environ.get(LOGS_VARIABLE)])
        environment |= {LOGS_VARIABLE: "\n".join(logs), "TMPDIR": str(folder / "tmp")}
        started_ns = time.time_ns()
        fork = self._server.fork(
            "opsmith.check.process.fork:main",
            str(folder),
            after=job.preparation,
            cwd=folder,
            environment=environment,
            stdout=folder / LOG_FILE,
            stderr=folder / LOG_FILE,
        )
        return Run(
            job, folder, fork, patience * self.timeout, started_ns, self.may_grow
        )

    @cached_property
    def _environment(self) -> dict[str, str]:
        # Spinning threads would starve the other jobs and the compiler.
        environment = {"OMP_WAIT_POLICY": "PASSIVE"} | job_environment()
        environment.pop(LOGS_VARIABLE, None)
        return environment

    @cached_property
    def _server(self) -> Server:
        libraries = preloading([GUARD, PAUSES, TRACER], self._environment)
        return self.servers.server(
            ["check", self.installation], self._environment | libraries
        )


class Run(contextlib.AbstractContextManager["Run"]):
    def __init__(
        self,
        job: Job,
        folder: Path,
        fork: Fork,
        timeout: float,
        started_ns: int,
        may_grow: bool,
    ) -> None:
        self.job, self.folder, self.started_ns = job, folder, started_ns
        #: The steps that have ended, and those that are still to end.
        self.stages: list[Stage] = []
        self.waiting = job.steps
        #: Whether it died in a call of the operator, for a reason that is not yet known.
        self.has_crashed = False
        self._fork, self._timeout, self._may_grow = fork, timeout, may_grow
        self._offset = 0
        self._attempt: Any = None
        self._started = time.monotonic()
        self._deadline = self._started + _START_UP_SECONDS

    @property
    def has_passed(self) -> bool:
        return not self.waiting and self.stages[-1].status != FAILED

    def advance(self) -> list[Stage]:
        """Return the stages that have ended since the last call. None follows a failure."""
        count, status, now = len(self.stages), self._fork.poll(), time.monotonic()
        for event in self._new_events():
            if self._may_grow and "attempt" in event:
                self._timeout = max(self._timeout, event["attempt"]["patience"])
            self._deadline = now + self._timeout
            self._started = now if "begin" in event else self._started
            self._attempt = event.get("attempt", self._attempt)
            if "finding" in event:
                self._end(
                    FAILED,
                    event["seconds"],
                    "",
                    _finding(event["finding"], self.folder),
                )
            elif tuple(event.get("end", ())) in self.waiting:
                result = event["status"], event["seconds"], event["note"]
                self._end(
                    *result, None, tuple(event["untried"]), tuple(event["limits"])
                )
        is_over = status is not None or now > self._deadline or _floods(self.folder)
        if self.waiting and is_over:
            self.close()
            finding = _sudden_end(self._attempt, status, self._timeout, self.folder)
            self._end(FAILED, now - self._started, "", finding)
            self.has_crashed = status is not None and self._attempt["is_suspect"]
        return self.stages[count:]

    def finish(self) -> list[Stage]:
        while self.waiting:
            time.sleep(_POLL_SECONDS)
            self.advance()
        return self.stages

    def close(self) -> None:
        self._fork.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _end(
        self,
        status: str,
        seconds: float,
        note: str,
        finding: Finding | None,
        untried: tuple[str, ...] = (),
        limits: tuple[str, ...] = (),
    ) -> None:
        name, whose = self.waiting[0]
        stage = Stage(
            name, status, seconds, note, finding, whose, untried, limits=limits
        )
        self.stages.append(stage)
        self.waiting = [] if finding else self.waiting[1:]

    def _new_events(self) -> list[dict[str, Any]]:
        with (self.folder / EVENTS_FILE).open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")[0]
        self._offset += len(whole) + bool(whole)
        return [json.loads(line) for line in whole.splitlines()]


def _floods(folder: Path) -> bool:
    log = folder / LOG_FILE
    return log.exists() and log.stat().st_size > _MAX_LOG_BYTES


def _sudden_end(
    attempt: dict[str, Any] | None, status: int | None, timeout: float, folder: Path
) -> Finding:
    if attempt is None:
        how = "did not start" if status is None else describe_exit(status)
        raise OpsmithError(
            f"The checking process {how}.\n{log_since(folder, 0)}".strip()
        )
    log = log_since(folder, attempt["log_offset"])
    if status is None:
        limit = (
            "printed without end"
            if _floods(folder)
            else f"took more than {timeout:g} s"
        )
        record = {**attempt, "entry": "hang", "cause": f"{attempt['doing']} {limit}."}
        return _finding({**record, "fix": ENTRIES["hang"].fix, "symptom": log}, folder)
    how = describe_exit(status)
    cause = f"{attempt['doing']} {how}. {attempt['cause']}".strip()
    if attempt["entry"] == "crash-on-load" and (thrown := registering.thrown_in(log)):
        cause = f"{cause} {thrown}"
        attempt = attempt | {"fix": registering.fix_for(thrown) or attempt["fix"]}
    return _finding(
        {**attempt, "cause": cause, "symptom": f"{log}\n{how}".strip()}, folder
    )


def _finding(record: dict[str, Any], folder: Path) -> Finding:
    reproduce = record["command"]
    if not reproduce:
        script = folder / "reproduce.py"
        script.write_text(record["script"], encoding="utf-8")
        settings = [
            f"{name}={value}" for name, value in preloading([GUARD], {}).items()
        ]
        prefix = ["env", *settings] if record["is_guarded"] else []
        reproduce = shlex.join([*prefix, sys.executable, os.fspath(script)])
    fields = (record[name] for name in ("entry", "cause", "fix", "file"))
    return Finding(
        *fields,
        reproduce=reproduce,
        symptom=record["symptom"],
        smallest=record.get("smallest", ""),
    )  # type: ignore[misc]

"""Run one tutorial in a process of its own, and read what it left behind."""

import contextlib
import itertools
import json
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

from opsmith.system.processes import describe_exit
from opsmith_site.forking import TutorialServers
from opsmith_site.scrubbing import Scrubber
from opsmith_site.tutorial import CellOutput, Outcome, Status, Tutorial

_TAIL_LINES = 40
_MAX_OUTPUT_BYTES = 1 << 20


class Run(contextlib.ExitStack):
    """A tutorial in an empty working directory, with its logs in ``folder``.

    It runs in up to two stretches, and waits between them: the cells that can share the
    machine, then those that cannot. Closing it ends its processes.
    """

    def __init__(
        self,
        tutorial: Tutorial,
        folder: Path,
        root: Path,
        servers: TutorialServers,
        stop: threading.Event,
    ) -> None:
        super().__init__()
        self._tutorial, self._folder, self._root = tutorial, folder, root
        self._servers, self._stop = servers, stop
        groups = itertools.groupby(tutorial.cells, lambda cell: cell.alone)
        self._stretches = [list(cells) for _, cells in groups] or [[]]
        self._cells_done = 0
        self._seconds = 0.0
        self.has_started = False

    @property
    def wants_machine(self) -> bool:
        """Whether the next stretch has to run alone."""
        return any(cell.alone for cells in self._stretches[:1] for cell in cells)

    def advance(self, threads: int) -> Outcome | None:
        """Run the next stretch on that many threads. Return the outcome, once there is one."""
        started = time.monotonic()
        if not self.has_started:
            self._start()
        self._cells_done += len(self._stretches.pop(0))
        os.write(self._orders, f"{threads}\n".encode())
        status = self._wait(started + self._tutorial.time_limit - self._seconds)
        self._seconds += time.monotonic() - started
        if status is None and self._is_waiting():
            return None
        self._stretches.clear()
        self.close()
        outcome = Outcome(self._tutorial, Status.PASSED, seconds=self._seconds)
        outcome.folder, outcome.started_ns = self._folder, self._started_ns
        return _conclude(outcome, status, Scrubber(self._root, self._work))

    def _start(self) -> None:
        self.has_started, self._started_ns = True, time.time_ns()
        folder = self._folder
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        stretches = [[[c.line, c.code] for c in cells] for cells in self._stretches]
        job = {"script": str(self._tutorial.script), "stretches": stretches}
        (folder / "job.json").write_text(json.dumps(job))
        for log in ("stdout", "stderr"):
            (folder / log).touch()
        work = tempfile.TemporaryDirectory(
            prefix="opsmith-", ignore_cleanup_errors=True
        )
        self._work = Path(self.enter_context(work)).resolve()
        os.mkfifo(folder / "orders")
        self.callback((folder / "orders").unlink)
        self._orders = os.open(folder / "orders", os.O_RDWR)
        self.callback(os.close, self._orders)
        self._process = self.enter_context(
            self._servers.fork(self._tutorial, folder, self._work)
        )

    def _is_waiting(self) -> bool:
        """Tell whether the process is between two stretches."""
        finished = _read(self._folder / "cells.jsonl").count(b"\n")
        return bool(self._stretches) and finished == self._cells_done

    def _wait(self, deadline: float) -> int | None:
        """Return the exit status, or ``None`` if the process waits or has to be stopped."""
        while time.monotonic() < deadline and not _floods(self._folder):
            if self._stop.is_set():
                raise KeyboardInterrupt
            if (status := self._process.poll(timeout=0.2)) is not None:
                return None if _floods(self._folder) else status
            if self._is_waiting():
                break
        return None


def _conclude(outcome: Outcome, status: int | None, scrub: Scrubber) -> Outcome:
    """Fill in what an ended run printed, and why it failed if it did."""
    tutorial, folder = outcome.tutorial, outcome.folder
    outcome.stderr = scrub(_read(folder / "stderr").decode(errors="replace"))
    outcome.outputs, rest = _cell_outputs(folder, scrub)
    finished = len(outcome.outputs) == len(tutorial.cells)
    if status == 0 and finished:
        return outcome

    error = folder / "error.json"
    reason, trace = json.loads(error.read_bytes()) if error.exists() else ("", "")
    if status is None and _floods(folder):
        reason = f"printed more than {_MAX_OUTPUT_BYTES >> 20} MB"
    elif status is None:
        reason = f"ran past its time limit of {tutorial.time_limit:g} s"
    reason = reason or describe_exit(status or 0)
    if not finished:
        reason += f" (in the cell at line {tutorial.cells[len(outcome.outputs)].line})"
    printed = "".join(output.text for output in outcome.outputs) + rest
    parts = [_tail("Standard output", printed), _tail("Standard error", outcome.stderr)]
    if not finished:
        outcome.outputs.append(CellOutput(_tail("", rest)))
    outcome.status = Status.FAILED
    outcome.reason = scrub(reason)
    outcome.details = "\n\n".join(filter(None, [*parts, scrub(trace).strip()]))
    return outcome


def _floods(folder: Path) -> bool:
    return any(
        (folder / log).stat().st_size > _MAX_OUTPUT_BYTES
        for log in ("stdout", "stderr")
    )


def _cell_outputs(folder: Path, scrub: Scrubber) -> tuple[list[CellOutput], str]:
    """Split standard output by cell. The rest came after the last finished one."""
    printed = _read(folder / "stdout")
    outputs, start = [], 0
    for line in _read(folder / "cells.jsonl").splitlines():
        done = json.loads(line)
        text = printed[start : done["end"]].decode(errors="replace")
        outputs.append(CellOutput(scrub(text), scrub(done["html"]), done["figures"]))
        start = done["end"]
    return outputs, scrub(printed[start:].decode(errors="replace"))


def _read(path: Path) -> bytes:
    if not path.exists():
        return b""
    with path.open("rb") as file:
        return file.read(16 * _MAX_OUTPUT_BYTES)


def _tail(title: str, text: str) -> str:
    lines = [line[:500] for line in text.strip().splitlines()[-_TAIL_LINES:]]
    return "\n".join([f"{title}:", *lines] if title and lines else lines)

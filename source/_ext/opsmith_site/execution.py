"""Run one tutorial in a process of its own, and read what it left behind."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from opsmith.processes import describe_exit, process_group
from opsmith_site.scrubbing import Scrubber
from opsmith_site.tutorial import CellOutput, Outcome, Status, Tutorial

_CHILD = Path(__file__).parent / "child"
_TAIL_LINES = 40
_MAX_OUTPUT_BYTES = 1 << 20

TRACE_FILE = "trace.jsonl"


def execute(
    tutorial: Tutorial,
    folder: Path,
    root: Path,
    traced: list[Path],
    stop: threading.Event,
) -> Outcome:
    """Run ``tutorial`` in an empty working directory, keeping its logs in ``folder``."""
    cells = [[cell.line, cell.code] for cell in tutorial.cells]
    (folder / "job.json").write_text(
        json.dumps({"script": str(tutorial.script), "cells": cells})
    )
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(
            prefix="opsmith-", ignore_cleanup_errors=True
        ) as work,
        (folder / "stdout").open("ab") as stdout,
        (folder / "stderr").open("ab") as stderr,
        process_group(
            [sys.executable, "-u", _CHILD / "run_cells.py", folder],
            cwd=work,
            env=_environment(folder, traced),
            stdout=stdout,
            stderr=stderr,
        ) as process,
    ):
        status = _wait(process, folder, started + tutorial.time_limit, stop)
    scrub = Scrubber(root, Path(work).resolve())

    outcome = Outcome(tutorial, Status.PASSED, seconds=time.monotonic() - started)
    outcome.folder = folder
    outcome.stderr = scrub(_read(folder / "stderr").decode(errors="replace"))
    outcome.outputs, rest = _cell_outputs(folder, scrub)
    finished = len(outcome.outputs) == len(cells)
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


def _environment(folder: Path, traced: list[Path]) -> dict[str, str]:
    environment = {
        **os.environ,
        "MPLBACKEND": "agg",
        "NO_COLOR": "1",
        "COLUMNS": "88",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(_CHILD), os.environ.get("PYTHONPATH")])
        ),
        "OPSMITH_SITE_TRACE": json.dumps(
            [str(folder / TRACE_FILE), *(f"{top}{os.sep}" for top in traced)]
        ),
    }
    environment.pop("PYTHONOPTIMIZE", None)  # It would switch the assertions off.
    return environment


def _wait(
    process: subprocess.Popen[bytes],
    folder: Path,
    deadline: float,
    stop: threading.Event,
) -> int | None:
    """Return the exit status, or ``None`` if the process has to be stopped."""
    while time.monotonic() < deadline and not _floods(folder):
        if stop.is_set():
            raise KeyboardInterrupt
        try:
            status = process.wait(timeout=0.2)
        except subprocess.TimeoutExpired:
            continue
        return None if _floods(folder) else status
    return None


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

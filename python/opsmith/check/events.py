"""The files through which a check's fork tells its parent what happens."""

import contextlib
from pathlib import Path

from opsmith._upstream.log import without_noise

JOB_FILE = "job.pickle"
EVENTS_FILE = "events.jsonl"
TRACE_FILE = "trace"
LOG_FILE = "log.txt"
#: What the step in progress works on.
DATA_FILE = "data.pickle"
#: The model's program and one right call of it, which `pack` takes.
KEPT_FOLDER = "kept"
_LOG_LINES = 6


def log_since(folder: Path, offset: int) -> str:
    """Return the first lines that a fork wrote after ``offset``."""
    with contextlib.suppress(OSError), (folder / LOG_FILE).open("rb") as file:
        file.seek(offset)
        text = without_noise(file.read(1 << 16).decode(errors="replace"))
        return "\n".join(line[:400] for line in text.strip().splitlines()[:_LOG_LINES])
    return ""

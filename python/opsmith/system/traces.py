"""The log of the files that some processes used, which cpp/check/tracer.cpp writes.

It is a series of entries: a letter, a stamp, a tab, a subject and a NUL. The tracer's letters
are r, for a file that was read or a folder that was listed, and p, for a path that was asked
about. Whoever reads a log may add others to it.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

#: The logs to append to, a line each. They must exist.
LOGS_VARIABLE = "OPSMITH_TRACES"
#: Paths that start with its value are not logged.
SKIP_VARIABLE = "OPSMITH_TRACE_SKIP"
READ, PROBED = "r", "p"
ABSENT = "-"


class Entry(NamedTuple):
    kind: str
    #: What :func:`stamp` gave just before the use.
    stamp: str
    subject: str


def entries(log: Path) -> Iterator[Entry]:
    for entry in filter(None, os.fsdecode(log.read_bytes()).split("\0")):
        stamp, _, subject = entry[1:].partition("\t")
        yield Entry(entry[0], stamp, subject)


def stamp(path: str) -> str:
    """Return what changes with any write to a file, and costs no reading."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return ABSENT
    return f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"

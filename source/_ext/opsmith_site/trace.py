"""Have a tutorial's processes log what they use, and read that log.

cpp/check/tracer.cpp sees any program's calls to libc, and child/sitecustomize.py adds
Python's own events. opsmith/system/traces.py has the format.
"""

import os
import sysconfig
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from opsmith.build.preloading import TRACER, preloading
from opsmith.system import traces

CHILD = Path(__file__).parent / "child"
TRACE_FILE = "trace"


@dataclass(frozen=True)
class Trace:
    #: r: files that were opened, and folders that were listed.
    read: set[str]
    #: p: paths of which it was asked whether they exist.
    probed: set[str]
    #: i: the top-level names of the installed packages that were used.
    imported: set[str]
    #: c: the digest of each C++ file that was compiled.
    compiled: set[str]
    #: u: whether a program ran without the tracer, and so may have read anything.
    has_gaps: bool


def read_trace(folder: Path) -> Trace:
    found = defaultdict(set)
    for entry in traces.entries(folder / TRACE_FILE):
        found[entry.kind].add(entry.subject)
    has_gaps = "u" in found or not preloading([TRACER], {})
    return Trace(found["r"], found["p"], found["i"], found["c"], has_gaps)


def logging_to(log: Path) -> dict[str, str]:
    log.touch()
    return {traces.LOGS_VARIABLE: str(log), "OPSMITH_SITE_TRACE": str(log)}


def tracing_variables() -> dict[str, str]:
    """Return what traces a process, together with the variables of :func:`logging_to`."""
    packages = sysconfig.get_path("purelib") + os.sep
    return preloading([TRACER], os.environ) | {
        "PYTHONPATH": _in_front("PYTHONPATH", str(CHILD)),
        # They are most of what is opened, and their versions stand for them.
        traces.SKIP_VARIABLE: packages,
        "OPSMITH_SITE_PACKAGES": packages,
        "QEMU_UNSET_ENV": "LD_PRELOAD",  # QEMU itself is traced.
        "ASAN_OPTIONS": _in_front("ASAN_OPTIONS", "verify_asan_link_order=0"),
    }


def _in_front(variable: str, value: str) -> str:
    return ":".join(filter(None, [value, os.environ.get(variable)]))

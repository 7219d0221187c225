"""How much memory a process may still take."""

import contextlib
from pathlib import Path

import psutil

_CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")


def free_bytes() -> int:
    """A container may allow less than the machine has."""
    limits = [psutil.virtual_memory().available]
    for name in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return int(min(limits))

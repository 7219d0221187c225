"""Watch a call's memory, through cpp/check/guard.cpp if it was preloaded."""

import contextlib
import ctypes
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import psutil
import torch

_PROCESS = ctypes.CDLL(None)
IS_GUARDED = hasattr(_PROCESS, "opsmith_guard_arm")
if IS_GUARDED:
    _PROCESS.opsmith_guard_arm.restype = ctypes.c_bool
    _PROCESS.opsmith_guard_disarm.restype = ctypes.c_bool
    _PROCESS.opsmith_heap_bytes.restype = ctypes.c_size_t


class Overrun(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("size", ctypes.c_size_t),
        ("offset", ctypes.c_int64),
        ("is_write", ctypes.c_bool),
    )

    def describe(self, tensors: dict[str, object]) -> str:
        owners = (
            name
            for name, tensor in tensors.items()
            if isinstance(tensor, torch.Tensor)
            and tensor.untyped_storage().data_ptr() == self.data
        )
        owner = next(owners, f"a block of {self.size} bytes, such as its scratch")
        side = "before the start" if self.offset < 0 else "past the end"
        return f"{'writes' if self.is_write else 'reads'} {side} of {owner}"


class Fill(NamedTuple):
    """What an experiment puts into new blocks of memory, and around them."""

    inside: int
    outside: int


_NAN = 0xFFFFFFFF
NANS, ZEROS_INSIDE, NUMBERS_AROUND = (
    Fill(_NAN, _NAN),
    Fill(0, _NAN),
    Fill(_NAN, 0x42004200),
)


@dataclass
class Watch:
    #: The first access beyond a block, once the watch has ended.
    overrun: Overrun | None = None


@contextlib.contextmanager
def guard_zones(fill: Fill | None, *, at_the_start: bool) -> Iterator[Watch]:
    """Poison and guard all that the block allocates. Reads show on one side only."""
    watch, overrun = Watch(), Overrun()
    if IS_GUARDED:
        _PROCESS.opsmith_guard_fill(bool(fill), *map(ctypes.c_uint32, fill or NANS))
    is_armed = IS_GUARDED and _PROCESS.opsmith_guard_arm(at_the_start)
    try:
        yield watch
    finally:
        if is_armed and _PROCESS.opsmith_guard_disarm(ctypes.byref(overrun)):
            watch.overrun = overrun


def heap_bytes() -> int:
    return int(_PROCESS.opsmith_heap_bytes())


@contextlib.contextmanager
def limited_to(more_bytes: int) -> Iterator[None]:
    """On Linux, let an allocation fail before it fills the machine."""
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    used = getattr(psutil.Process().memory_info(), "data", None)
    if used and usual[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, usual)

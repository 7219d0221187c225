"""Give races their chance, through cpp/check/pauses.cpp if it was preloaded."""

import contextlib
import ctypes
from collections.abc import Iterator

_PROCESS = ctypes.CDLL(None)
_CAN_PAUSE = hasattr(_PROCESS, "opsmith_pauses_begin")


@contextlib.contextmanager
def pauses(*, is_on: bool = True) -> Iterator[None]:
    """Make this thread pause often in the block, so that other threads overlap with it."""
    if is_on and _CAN_PAUSE:
        _PROCESS.opsmith_pauses_begin()
    try:
        yield
    finally:
        if is_on and _CAN_PAUSE:
            _PROCESS.opsmith_pauses_end()

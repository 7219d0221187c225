"""Call a function in a fork of this process, which may crash or hang without harm."""

import contextlib
import gc
import os
import pickle
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import Generic, NoReturn, Self, TypeVar

T = TypeVar("T")

_LOG_BYTES = 1 << 16


class Died(Exception):
    """The child ended before its function did."""

    def __init__(self, status: int, log: str) -> None:
        super().__init__(status, log)
        self.status, self.log = status, log

    @property
    def timed_out(self) -> bool:
        return self.status == -signal.SIGALRM


class Child(Generic[T]):
    """It starts at once, and ends with the ``with`` block at the latest."""

    def __init__(self, function: Callable[[], T], timeout: float = 0) -> None:
        self._files = contextlib.ExitStack()
        self._result, self._log = (
            self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for _ in range(2)
        )
        sys.stdout.flush()
        sys.stderr.flush()
        self._pid: int | None = os.fork()
        if self._pid == 0:
            self._become(function, timeout)

    def result(self) -> T:
        """Wait, and return what the function returned or raise what it raised."""
        assert self._pid
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self._pid = None
        if status or not self._result.seek(0, os.SEEK_END):
            raise Died(status, self.log)
        self._result.seek(0)
        value: T
        value, error = pickle.load(self._result)
        if error:
            raise error
        return value

    @property
    def log(self) -> str:
        """The end of what it has printed."""
        size = os.fstat(self._log.fileno()).st_size
        start = max(0, size - _LOG_BYTES)
        return os.pread(self._log.fileno(), _LOG_BYTES, start).decode(errors="replace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._files.close()

    def _become(self, function: Callable[[], T], timeout: float) -> NoReturn:
        status = 1
        try:
            gc.freeze()  # Or the collector would copy every page.
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            for descriptor in (1, 2):
                os.dup2(self._log.fileno(), descriptor)
            sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="replace")
            # The default action ends native code too, and needs no one to watch the clock.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, timeout)
            outcome: tuple[T | None, Exception | None]
            try:
                outcome = function(), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = None, error
            pickle.dump(outcome, self._result, pickle.HIGHEST_PROTOCOL)
            self._result.flush()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)


def cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)  # macOS lacks it.
    return len(usable(0)) if usable else os.cpu_count() or 1

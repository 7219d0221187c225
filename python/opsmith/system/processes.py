"""How processes end: no child outlives its call, and no signal cuts a write short."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from typing import Any

Command = Sequence[str | os.PathLike[str]]


@contextlib.contextmanager
def process_group(command: Command, **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Start ``command`` in a group of its own, and end the group on the way out."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with (
        subprocess.Popen(command, start_new_session=True, **options) as process,
        _watchdog(process.pid),
    ):
        try:
            yield process
        finally:
            _end_group(process)


@contextlib.contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """End the group even if this process is killed, which closes the watchdog's input."""
    script = 'read line; kill -s TERM -- "-$0"; sleep 2; kill -s KILL -- "-$0"'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, str(group)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _end_group(process: subprocess.Popen[Any]) -> None:
    """End a process that leads a group, and the rest of that group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if process.poll() is None:
            # An interrupt lets the child end the groups that it started in turn.
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout=2)
        os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def postponing_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP act only after the block. Only the main thread can do that."""
    received: list[int] = []
    with contextlib.ExitStack() as stack:
        stack.callback(_raise_signals, received)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                # None is a handler that C installed, which could not be put back.
                if (usual := signal.getsignal(number)) is not None:
                    stack.callback(signal.signal, number, usual)
                    signal.signal(number, lambda number, _: received.append(number))
        yield


def _raise_signals(numbers: list[int]) -> None:
    for number in numbers:
        signal.raise_signal(number)


def describe_exit(status: int) -> str:
    """Put a child's return code into words: "crashed with SIGSEGV (...)"."""
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"crashed with {name} ({signal.strsignal(-status)})"

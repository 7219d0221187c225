"""The server that forking.py starts. Its standard input is the socket that it listens on."""

import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

_POLL_SECONDS = 0.01

_supervisors: set[int] = set()


def serve(listener: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Return a request and its files, in the process that is to carry it out."""
    done: set[str] = set()
    later: list[str] = []
    signal.signal(signal.SIGCHLD, _reap_supervisors)
    while True:
        while later and not select.select([listener], [], [], 0)[0]:
            _prepare(later.pop(0), done)
        with listener.accept()[0] as connection:
            _, files, _, _ = socket.recv_fds(connection, 1, 3)
            if not files:
                continue
            with os.fdopen(files.pop(0), "rb") as file:
                file.seek(0)
                request = json.load(file)
            if "function" not in request:
                later += request["steps"]
                continue
            for step in request["steps"]:
                _prepare(step, done)
            # Only a parent can learn how a process ended, so each has its own.
            if (supervisor := os.fork()) == 0:
                listener.close()
                os.dup2(1, 0)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if (pid := os.fork()) == 0:
                    return request, files
                _supervise(pid, connection)
            _supervisors.add(supervisor)
            for descriptor in files:
                os.close(descriptor)


def _reap_supervisors(*_: object) -> None:
    for pid in list(_supervisors):
        with contextlib.suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG)[0]:
                _supervisors.discard(pid)


def _prepare(step: str, done: set[str]) -> None:
    if step not in done:
        done.add(step)
        gc.disable()  # Imports make many objects and free none.
        # If this fails it will fail again in the fork, which has a log to say so in.
        with contextlib.suppress(Exception):
            found = (
                pkgutil.resolve_name(step)
                if ":" in step
                else importlib.import_module(step)
            )
            if callable(found):
                found()
        sys.stdout.flush()
        gc.freeze()  # Or a fork's collector would copy every page.
        gc.enable()


def _supervise(pid: int, connection: socket.socket) -> NoReturn:
    try:
        ended = status = 0
        with contextlib.suppress(OSError):
            connection.sendall(b"+")
            while (
                not ended and not select.select([connection], [], [], _POLL_SECONDS)[0]
            ):
                ended, status = os.waitpid(pid, os.WNOHANG)
        if not ended:
            os.kill(pid, signal.SIGKILL)
            status = os.waitpid(pid, 0)[1]
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def _end_with(lifeline: str) -> None:
    """Leave a process that ends the server, even in an import, once its owner is gone."""
    server, pipe = os.getpid(), os.open(lifeline, os.O_RDONLY | os.O_NONBLOCK)
    if os.fork() == 0:
        os.close(0)
        os.set_blocking(pipe, True)
        os.read(pipe, 1)
        if os.getppid() == server:
            os.kill(server, signal.SIGKILL)
        shutil.rmtree(Path(lifeline).parent, ignore_errors=True)
        os._exit(0)
    os.close(pipe)


def _become(request: dict[str, Any], files: list[int], first: dict[str, str]) -> None:
    os.setsid()
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), *files]):
        os.dup2(file, number)
        os.close(file)
    os.chdir(request["cwd"])
    by_imports = dict(os.environ.items() - first.items())
    os.environ.clear()
    os.environ.update(by_imports | request["environment"])
    tempfile.tempdir = None
    importlib.invalidate_caches()
    signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    # Holding the module keeps its globals alive if the fork replaces __main__.
    _self, _first = sys.modules["__main__"], dict(os.environ)
    os.closerange(3, 1024)
    _end_with(sys.argv[1])
    _request, _files = serve(socket.socket(fileno=os.dup(0)))
    _become(_request, _files, _first)
    pkgutil.resolve_name(_request["function"])(_request["argument"])

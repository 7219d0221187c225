"""Run a function in a fork of a process that has done the slow imports already.

That process, the server, starts when it is first asked for. It never runs a caller's code,
so each fork starts clean. Processes that inherit ``OPSMITH_FORK_SERVERS`` share the servers
of the one that set it, as the site's tutorials and the tests do.
"""

import contextlib
import fcntl
import json
import os
import re
import select
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opsmith.system.digests import value_digest

SHARING_VARIABLE = "OPSMITH_FORK_SERVERS"

# These act when a process starts or imports PyTorch, so a fork cannot have others.
_AT_START = re.compile(
    "(DY)?LD_|GLIBC_|MALLOC_|PYTHON|LANG|LC_|[GK]?OMP_|MKL_|TRITON_|TORCH|ATEN_|OPSMITH_PROFILE$"
)
# A socket's path may have about a hundred bytes.
_LONGEST_PARENT = 50
_ENDING_SECONDS = 10


class Fork(contextlib.AbstractContextManager["Fork"]):
    """A process that a server forked. Closing it, or dying, ends its process group."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._received = connection, b""
        self._status: int | None = None

    def poll(self, timeout: float | None = 0) -> int | None:
        """Return its exit status, if it has ended or does within ``timeout`` seconds."""
        while (
            self._status is None
            and select.select([self._connection], [], [], timeout)[0]
        ):
            more = b""
            with contextlib.suppress(OSError):
                more = self._connection.recv(64)
            self._received += more
            # The server says "+" once it has forked, and at the end the status.
            if not more or more.endswith(b"\n"):
                self._status = int(self._received.lstrip(b"+") or -signal.SIGKILL)
        return self._status

    def close(self) -> None:
        if self._connection.fileno() >= 0:
            with self._connection, contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_WR)
                if self.poll() is None and self._received:
                    self.poll(_ENDING_SECONDS)

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Server:
    """A *step* of preparation is a module to import, or a ``module:function`` to call."""

    _owner: "ForkServers"
    _address: Path
    _environment: Mapping[str, str]

    def prepare(self, steps: Sequence[str]) -> None:
        """Have these steps done whenever no one waits for a fork."""
        self._request({"steps": steps}, []).close()

    def fork(
        self,
        function: str,
        argument: object,
        *,
        after: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        stdout: Path,
        stderr: Path,
    ) -> Fork:
        """Call ``module:function`` on a JSON value, once the steps in ``after`` are done."""
        request = {"steps": after, "function": function, "argument": argument}
        request |= {"cwd": str(cwd), "environment": dict(environment)}
        with stdout.open("ab") as out, stderr.open("ab") as err:
            return Fork(self._request(request, [out.fileno(), err.fileno()]))

    def _request(self, request: dict[str, Any], files: list[int]) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        with self._address.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if connection.connect_ex(str(self._address)):
                self._owner.start(self._address, self._environment)
                connection.connect(str(self._address))
        # In a file, since a busy server would not empty the socket for a long request.
        with tempfile.TemporaryFile(dir=self._address.parent) as file:
            file.write(json.dumps(request).encode())
            file.flush()
            with contextlib.suppress(ConnectionError):  # The fork's status will say so.
                socket.send_fds(connection, [b"?"], [file.fileno(), *files])
        return connection


class ForkServers(contextlib.AbstractContextManager["ForkServers"]):
    """Servers that live until this is closed or its process dies, unless they are another's."""

    def __init__(self, *, is_private: bool = False) -> None:
        self._started: list[int] = []
        self._lifeline: int | None = None
        self._folder = Path(os.environ.get(SHARING_VARIABLE, os.devnull))
        if is_private or not (self._folder / "lifeline").is_fifo():
            parent = tempfile.gettempdir()
            parent = parent if len(os.fsencode(parent)) <= _LONGEST_PARENT else "/tmp"
            self._folder = Path(tempfile.mkdtemp(prefix="opsmith-", dir=parent))
            # Each server ends when this pipe has no writer.
            os.mkfifo(self._folder / "lifeline")
            self._lifeline = os.open(self._folder / "lifeline", os.O_RDWR)

    @property
    def variables(self) -> dict[str, str]:
        """What a process needs in its environment to share these servers."""
        return {SHARING_VARIABLE: str(self._folder)}

    def server(self, name: object, environment: Mapping[str, str]) -> Server:
        """Return the one that has this name, and was started as it would be from here."""
        key = {
            name: value for name, value in environment.items() if _AT_START.match(name)
        }
        paths = key.get("PYTHONPATH", "").split(os.pathsep)
        cwd = (
            any(not Path(p).is_absolute() for p in paths)
            and paths != [""]
            and str(Path.cwd())
        )
        digest = value_digest([name, sys.executable, key, cwd])
        return Server(self, self._folder / digest, environment)

    def start(self, address: Path, environment: Mapping[str, str]) -> None:
        address.unlink(missing_ok=True)
        # It listens from here on, so no request has to wait for Python to start.
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen(64)
            lifeline = str(self._folder / "lifeline")
            files = [
                (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            command = [
                sys.executable,
                "-P",
                "-m",
                "opsmith.system.fork_server",
                lifeline,
            ]
            self._started.append(
                os.posix_spawn(
                    command[0], command, environment, file_actions=files, setsid=True
                )
            )

    def close(self) -> None:
        if self._lifeline is not None:
            while self._started:
                with contextlib.suppress(OSError):
                    os.kill(pid := self._started.pop(), signal.SIGKILL)
                    os.waitpid(pid, 0)
            os.close(self._lifeline)
            self._lifeline = None
            shutil.rmtree(self._folder, ignore_errors=True)

    def __exit__(self, *_: object) -> None:
        self.close()

"""Work on a model in another process, so that this one needs no PyTorch and cannot crash."""

import os
import pickle
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from opsmith._upstream.log import without_noise
from opsmith.errors import OpsmithError
from opsmith.model.files import ModelError, OutOfMemory
from opsmith.system.forking import ForkServers
from opsmith.system.processes import describe_exit
from opsmith.system.traces import LOGS_VARIABLE

OnStep = Callable[[str], None]

_JOB, _STEPS, _RESULT, _LOG = "job", "steps", "result", "log"
_POLL_SECONDS = 0.05
_LOG_LINES = 20


def in_worker(
    function: str | Callable[..., Any], *arguments: Any, on_step: OnStep | None = None
) -> Any:
    """Call a function with these arguments and ``on_step``.

    :param function: It may be named as ``module:function``, if importing it is slow.
    """
    with tempfile.TemporaryDirectory() as name, ForkServers() as servers:
        folder = Path(name)
        (folder / _JOB).write_bytes(pickle.dumps((sys.path, function, arguments)))
        (folder / _STEPS).touch()
        untraced = {k: value for k, value in os.environ.items() if k != LOGS_VARIABLE}
        fork = servers.server("model", untraced).fork(
            "opsmith.model.worker:main",
            name,
            after=["opsmith.model.preload:rehearse"],
            cwd=Path.cwd(),
            environment=os.environ,
            stdout=folder / _LOG,
            stderr=folder / _LOG,
        )
        with fork, (folder / _STEPS).open(encoding="utf-8") as steps:
            status = None
            while status is None:
                status = fork.poll(_POLL_SECONDS)
                for line in steps.readlines() if on_step else ():
                    on_step(line.strip())  # type: ignore[misc]
        if status == -signal.SIGKILL:  # As Linux ends a process when memory is short.
            raise OutOfMemory
        if status:
            log = without_noise((folder / _LOG).read_text(errors="replace"))
            last = "\n".join(log.splitlines()[-_LOG_LINES:])
            raise ModelError(
                f"The worker process {describe_exit(status)}.\n{last}".strip()
            )
        result = pickle.loads((folder / _RESULT).read_bytes())
    if isinstance(result, OpsmithError):
        raise result
    return result


def main(place: str) -> NoReturn:
    folder, status = Path(place), 1
    try:
        path, function, arguments = pickle.loads((folder / _JOB).read_bytes())
        sys.path += [entry for entry in path if entry not in sys.path]
        with (folder / _STEPS).open("a", buffering=1, encoding="utf-8") as steps:
            result = _outcome(function, arguments, lambda step: print(step, file=steps))
        (folder / _RESULT).write_bytes(pickle.dumps(result))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # Tearing PyTorch down takes a second, and serves no one.


def _outcome(function: Any, arguments: Any, on_step: OnStep) -> Any:
    from opsmith.model.messages import is_out_of_memory

    try:
        found = function if callable(function) else pkgutil.resolve_name(function)
        return found(*arguments, on_step=on_step)
    except Exception as error:
        if is_out_of_memory(error):
            return OutOfMemory()
        if isinstance(error, OpsmithError):
            return error
        raise

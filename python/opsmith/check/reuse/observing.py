"""In a job's process: add to the tracer's log what only Python can see."""

import contextlib
import ctypes
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from opsmith.system.traces import LOGS_VARIABLE

#: The listing of this folder that follows is only in search of modules.
SEARCHED = "m"
#: Nothing in this folder is an input.
IGNORED = "i"
#: A program ran without the tracer, and so may have read anything.
UNTRACED = "u"
#: Everything up to here was logged.
COMPLETE = "c"

_IMPORTERS = ("importlib._bootstrap_external>", "importlib/metadata/__init__.py")


class Observer:
    def __init__(self, log: Path) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND)
        self._variables = {n: os.environ.get(n) for n in (LOGS_VARIABLE, "LD_PRELOAD")}
        self._trace_libraries = getattr(
            ctypes.CDLL(None), "opsmith_trace_libraries", None
        )
        sys.addaudithook(self._hear)

    def catch_up(self) -> None:
        if self._trace_libraries:
            self._trace_libraries()
            for variable in ("TORCHINDUCTOR_CACHE_DIR", "CCACHE_DIR"):
                self._note(IGNORED, os.environ.get(variable) or os.devnull)
            is_traced = self._variables.items() <= os.environ.items()
            self._note(COMPLETE if is_traced else UNTRACED, "")

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.listdir":
            if sys._getframe(1).f_code.co_filename.endswith(_IMPORTERS):  # noqa: SLF001
                self._note(SEARCHED, str(Path(os.fsdecode(arguments[0])).absolute()))
        elif event == "ctypes.dlopen" and arguments[0]:
            _probe(Path(os.fsdecode(arguments[0])))  # It may be there next time.
        elif event == "subprocess.Popen":
            program, _, folder, environment = arguments
            if (
                environment is not None
                and not self._variables.items() <= environment.items()
            ):
                self._note(UNTRACED, "")
            found = shutil.which(os.fsdecode(program)) or Path(folder or "", program)
            if _is_static(Path(found)) and not _is_a_build_tool(Path(found)):
                self._note(UNTRACED, "")

    def _note(self, kind: str, subject: str) -> None:
        os.write(self._log, os.fsencode(f"{kind}\t{subject}\0"))


def _probe(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.stat()


def _is_static(program: Path) -> bool:
    """The loader never sees such a program, and so preloads nothing into it."""
    with contextlib.suppress(OSError), program.open("rb") as file:
        start = file.read(4096)
        return start.startswith(b"\x7fELF") and b"/ld-" not in start
    return False


def _is_a_build_tool(program: Path) -> bool:
    """A build reads its inputs again in Python, to hash them."""
    return program.name in ("cmake", "ninja", "ldconfig")

"""Log what a tutorial's Python processes import, read, start and compile.

Python imports this module at start-up, so a tutorial's subprocesses are traced too. The
entries are explained in trace.py.
"""

import os
import sys
from typing import Any


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "ctypes.dlopen"):
        _note_path(arguments[0])
    elif event == "subprocess.Popen":
        _, words, folder, environment = arguments
        variables = os.environ if environment is None else environment
        # The tracer cannot enter a statically linked program.
        for word in words:
            path = os.path.join(os.fsdecode(folder or ""), os.fsdecode(word))
            if os.path.isfile(path):
                _note_path(path)
        if "opsmith_tracer" not in variables.get("LD_PRELOAD", ""):
            _note("u", "")
    elif event == "opsmith.compiled":
        import hashlib

        # Hashed now, because a tutorial may go on to edit or delete the file.
        with open(arguments[0], "rb") as source:
            _note("c", hashlib.file_digest(source, "sha256").hexdigest())


def _note_path(name: object) -> None:
    if isinstance(name, str | bytes | os.PathLike):
        path = os.fsdecode(name)
        if path.startswith(_packages):
            _note("i", path[len(_packages) :].partition(os.sep)[0])
        elif os.path.isabs(path):
            _note("r", path)
        elif os.path.isfile(path):
            _note("r", os.path.abspath(path))


def _note(kind: str, subject: str) -> None:
    # Looked up each time, since a fork has another log than its server.
    log = os.environ.get("OPSMITH_SITE_TRACE")
    if log and subject != log and (log, kind, subject) not in _seen:
        _seen.add((log, kind, subject))
        try:
            descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:  # The tutorial that started this process is over.
            return
        os.write(descriptor, os.fsencode(f"{kind}\t{subject}\0"))
        os.close(descriptor)


_seen: set[tuple[str, str, str]] = set()
_packages = os.environ.get("OPSMITH_SITE_PACKAGES", "")

if "OPSMITH_SITE_TRACE" in os.environ:
    sys.addaudithook(_hook)
if _profile := os.environ.get("OPSMITH_PROFILE"):
    import sampler

    sampler.start(_profile)

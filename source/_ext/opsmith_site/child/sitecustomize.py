"""Log which files a tutorial's Python processes read, and which C++ they compile.

Python imports this module at start-up, so a tutorial's subprocesses are traced too.
"""

import hashlib
import json
import os
import sys
import sysconfig


def _trace(log_file: str, roots: tuple[str, ...]) -> None:
    log = os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    packages = sysconfig.get_path("purelib") + os.sep
    seen: set[tuple[str, str]] = set()

    def note(kind: str, subject: str) -> None:
        if (kind, subject) not in seen:
            seen.add((kind, subject))
            os.write(log, json.dumps([kind, subject]).encode() + b"\n")

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            path = os.fsdecode(arguments[0])
            if path.startswith(packages):
                note("package", path[len(packages) :].partition(os.sep)[0])
            elif path.startswith(roots):
                note("file", path)
        elif event == "opsmith.compiled":
            # Hashed now, because a tutorial may go on to edit or delete the file.
            with open(str(arguments[0]), "rb") as source:  # noqa: PTH123
                note("compiled", hashlib.file_digest(source, "sha256").hexdigest())

    sys.addaudithook(hook)


if _settings := os.environ.get("OPSMITH_SITE_TRACE"):
    _log_file, *_roots = json.loads(_settings)
    _trace(_log_file, tuple(_roots))

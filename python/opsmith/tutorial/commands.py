"""Run a command, print it with its output, and check how it ended."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from opsmith._upstream.log import without_noise
from opsmith.system.processes import describe_exit

_Word = str | os.PathLike[str]


def run(*command: _Word, status: int = 0, containing: str | Sequence[str] = "") -> None:
    """Run a program, print the command and its output, and check how it ended.

    :param status: The return code to insist on; minus a signal's number for a crash.
    :param containing: A text that the output must hold, or several. Standard error is
        part of the output. Colours, padding and the places where lines wrap do not count.
    """
    name = Path(command[0]).name
    print("$", shlex.join([name, *map(str, command[1:])]))
    _expect(name, command, status, containing)


def shell(line: str, *, status: int = 0, containing: str | Sequence[str] = "") -> None:
    """Do as :func:`run` does, with a line exactly as a reader would type it into ``sh``."""
    print("$", line)
    _expect(line, ["sh", "-c", line], status, containing)
    if status:
        print(f"(exit status {status})")


def _expect(
    name: str, command: Sequence[_Word], status: int, containing: str | Sequence[str]
) -> None:
    # A notebook's kernel need not have its own environment's programs on PATH.
    path = os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", "")]
    )
    result = subprocess.run(
        command,
        env={**os.environ, "PATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if output := without_noise(result.stdout):
        print(output.removesuffix("\n"))
    if result.returncode != status:
        raise AssertionError(
            f"{name} {describe_exit(result.returncode)}; it should have "
            f"{describe_exit(status)}."
        )
    for text in [containing] if isinstance(containing, str) else containing:
        if _words(text) not in _words(output):
            raise AssertionError(f"{name} did not print {text!r}.")


def _words(text: str) -> str:
    return re.sub(r"\s+", " ", click.unstyle(text))

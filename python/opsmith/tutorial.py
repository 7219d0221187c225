"""Helpers with which a tutorial shows real errors and real commands."""

import contextlib
import logging
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path

from opsmith.processes import describe_exit

_NOISE = re.compile(
    r"^(?:"
    r"Failed to load \S.*torchao.*"
    r"|.*cpuinfo_utils\.cpp:\d+\].*"
    r"|W\d{4} .*Calling register_constant\(\) on Enum subclasses.*"
    r"|.*FutureWarning: `isinstance\(treespec, LeafSpec\)`.*\n.*"
    r")(?:\n|\Z)",
    re.MULTILINE,
)
# After an error ExecuTorch lists every argument, a few characters to a line.
_DETAIL = re.compile(
    r"^.*(?:operator_registry\.cpp:\d+\] (?:dtype: .*|\d+,|\])|arg \d+ with type id \d+)\n",
    re.MULTILINE,
)
_LONGEST_LINE = 240


def without_noise(text: str) -> str:
    """Remove the lines that PyTorch, torchao and ExecuTorch print when all is well."""
    return _NOISE.sub("", text)


def silence_upstream() -> None:
    """Stop the harmless warnings that importing and using ExecuTorch sets off."""
    for name in ("torchao", "torch.utils._pytree"):
        logging.getLogger(name).addFilter(
            lambda record: (
                not re.search(r"^Failed to load|register_constant", record.getMessage())
            )
        )
    warnings.filterwarnings("ignore", r"`isinstance\(treespec, LeafSpec\)`")


@contextlib.contextmanager
def expect_error(containing: str, *, lines: int = 6) -> Iterator[None]:
    """Run a block that has to fail, and print how it failed.

    What native code logged on the way is printed too, since ExecuTorch's exceptions
    carry only a number.

    :param containing: Text that the exception or the log must hold.
    :param lines: How many lines of the exception's message to print.
    """
    failure = None
    with tempfile.TemporaryFile() as log:
        with _stderr_to(log.fileno()):
            try:
                yield
            except Exception as error:
                failure = error
        log.seek(0)
        logged = without_noise(log.read().decode(errors="replace"))

    if failure is None:
        problem = f"Expected an error containing {containing!r}, but there was none."
        if "ipykernel" not in sys.modules:
            raise AssertionError(problem)
        # Registrations outlive a cell, so a later cell's fix may be in force already.
        print(f"{problem} If you ran the cells below, restart the kernel to see it.")
        return
    message = f"{type(failure).__name__}: {str(failure).strip()}"
    if containing not in f"{logged}\n{message}":
        raise AssertionError(
            f"Expected an error containing {containing!r}. The log was: {logged!r}"
        ) from failure
    for line in (*_DETAIL.sub("", logged).splitlines(), *message.splitlines()[:lines]):
        print(
            line
            if len(line) <= _LONGEST_LINE
            else textwrap.shorten(line, _LONGEST_LINE)
        )


def run(
    *command: str | os.PathLike[str], status: int = 0, containing: str = ""
) -> None:
    """Run a program, print the command and its output, and check how it ended.

    :param status: The return code to insist on; minus a signal's number for a crash.
    :param containing: Text that the output, standard error included, must hold.
    """
    print("$", shlex.join([Path(command[0]).name, *map(str, command[1:])]))
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    output = _DETAIL.sub("", without_noise(result.stdout))
    print(output, end="")
    if result.returncode != status:
        raise AssertionError(
            f"{Path(command[0]).name} {describe_exit(result.returncode)}; it should "
            f"have {describe_exit(status)}."
        )
    if containing not in output:
        raise AssertionError(f"{Path(command[0]).name} did not print {containing!r}.")


@contextlib.contextmanager
def _stderr_to(descriptor: int) -> Iterator[None]:
    sys.stderr.flush()
    original = os.dup(2)
    os.dup2(descriptor, 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)

"""Helpers with which a tutorial shows real errors and commands, and can be run twice."""

import contextlib
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opsmith._upstream.log import captured_log, silence_upstream
from opsmith.tutorial.commands import run, shell
from opsmith.tutorial.documents import Document
from opsmith.tutorial.editing import edit, revise, write
from opsmith.tutorial.folder import enter_empty_folder
from opsmith.tutorial.tables import Table

if TYPE_CHECKING:
    import torch

__all__ = [
    "Document",
    "Table",
    "edit",
    "enter_empty_folder",
    "expect_error",
    "lasting_library",
    "revise",
    "run",
    "shell",
    "silence_upstream",
    "write",
]

_LONGEST_LINE = 240


@contextlib.contextmanager
def expect_error(containing: str, *, lines: int = 6) -> Iterator[None]:
    """Run a block that has to fail, and print how it failed.

    What native code logged on the way is printed too, since ExecuTorch's exceptions
    carry only a number.

    :param containing: Text that the exception or the log must hold.
    :param lines: How many lines of the exception's message to print.
    """
    failure = None
    with captured_log() as log:
        try:
            yield
        except Exception as error:
            failure = error
    logged = log.getvalue()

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
    for line in (*logged.splitlines(), *message.splitlines()[:lines]):
        print(
            line
            if len(line) <= _LONGEST_LINE
            else textwrap.shorten(line, _LONGEST_LINE)
        )


def lasting_library(namespace: str) -> "torch.library.Library":
    """Return a ``Library(namespace, "FRAGMENT")`` that lasts as long as the process.

    Defining an operator again with the same schema does nothing. Use it for any operator
    that a notebook lowers to ExecuTorch, which crashes if the operator is freed later.
    """
    from opsmith.tutorial.library import library_for

    return library_for(namespace)

"""Exit statuses, and the error that ends a command which cannot do its job."""

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator

import click

from opsmith.errors import OpsmithError

FAULT = 1
UNUSABLE = 2


class Unusable(click.ClickException):
    exit_code = UNUSABLE


@contextlib.contextmanager
def refusing_bad_input(as_json: bool = False) -> Iterator[None]:
    """Turn Opsmith's own errors into one message on standard error and status 2."""
    try:
        yield
    except OpsmithError as error:
        if as_json:
            click.echo(json.dumps({"ok": False, "error": str(error)}))
        raise Unusable(str(error)) from None


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keep what a library prints as it loads out of the command's own output."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)

"""Exit statuses, and the error that ends a command which cannot do its job."""

import contextlib
from collections.abc import Iterator

import click

from opsmith.errors import OpsmithError

FAULT = 1
UNUSABLE = 2


class Unusable(click.ClickException):
    exit_code = UNUSABLE


@contextlib.contextmanager
def refusing_bad_input() -> Iterator[None]:
    """Turn Opsmith's own errors into one message on standard error and status 2."""
    try:
        yield
    except OpsmithError as error:
        raise Unusable(str(error)) from None

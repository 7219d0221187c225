"""What goes wrong with a checkpoint."""

import contextlib
from collections.abc import Iterator

from opsmith.errors import OpsmithError


class CheckpointError(OpsmithError):
    """A model that cannot be found, read or written. The message names the cause."""


@contextlib.contextmanager
def blaming(problem: str) -> Iterator[None]:
    """Report any failure as ``problem``: upstream raises every type for a bad file."""
    try:
        yield
    except (OpsmithError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        if isinstance(error, LookupError) or not cause:
            cause = repr(error)
        raise CheckpointError(f"{problem}: {cause}") from error

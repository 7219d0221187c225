"""Put what PyTorch or ExecuTorch raised or logged into a message, with its cause in it."""

import errno
import re
import traceback
from pathlib import Path

from opsmith._upstream.log import without_noise

_MOST_LINES = 30
_MOST_COLUMNS = 600
_NATIVE_LOG = re.compile(r"\.(cpp|cc|c|h):\d+\]|XNNPACK|terminate called|what\(\)")
_NO_MEMORY = re.compile(r"can't allocate memory|bad_alloc|[Cc]annot allocate memory")


def cause_of(error: BaseException) -> str:
    """Return the whole message of the error that started it all."""
    while error.__cause__:
        error = error.__cause__
    # A tracer appends the node, its source line and advice on debugging the tracer.
    text = str(error).partition("\n\nWhile executing %")[0].strip()
    if not text and (frames := traceback.extract_tb(error.__traceback__)):
        last = frames[-1]
        text = (
            f"`{last.line}` in {last.name}, at {Path(last.filename).name}:{last.lineno}"
        )
    return shortened(f"{type(error).__name__}: {text}")


def native_lines(log: str) -> str:
    """The runtime's exceptions carry only a code, and its log has the cause."""
    lines = filter(_NATIVE_LOG.search, without_noise(log).splitlines())
    return shortened("\n".join(dict.fromkeys(lines)))


def shortened(text: str) -> str:
    """Keep both ends of a long text, since either may name the cause."""

    def ends(items: str | list[str], most: int) -> list[str]:
        is_long = len(items) > most
        return [*items[: most // 2], "…", *items[-most // 2 :]] if is_long else [*items]

    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join("".join(ends(s, _MOST_COLUMNS)) for s in ends(lines, _MOST_LINES))


def is_out_of_memory(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or bool(_NO_MEMORY.search(str(error)))
        or is_out_of_memory(error.__cause__ or error.__context__)
    )

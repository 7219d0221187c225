"""The rows of a dispatch table and of a trace."""

from dataclasses import dataclass

FALLBACK = "fallback"
AMBIGUOUS = "ambiguous"


@dataclass(frozen=True)
class Entry:
    """One row of a table: what a call runs when it reaches a key."""

    #: The runtime key.
    key: str
    #: The runtime or alias key under which the kernel was registered; or
    #: ``"fallback"``, ``"ambiguous"``, or ``None`` for an empty row.
    source: str | None
    #: The reason, in a sentence or two.
    why: str
    #: The file and line of the registration, unless it is only supposed.
    location: str | None = None
    #: Whether a call skips this key.
    fallthrough: bool = False


@dataclass(frozen=True)
class Step:
    """One kernel that ran."""

    #: The operator that was called.
    operator: str
    #: The row of its table that the call reached.
    entry: Entry
    #: How many recorded kernels were running already.
    depth: int

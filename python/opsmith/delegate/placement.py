"""Where one node of a program runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """The partitioner's decision about one node."""

    #: The node's name in the graph.
    node: str
    #: Its operator's name, such as ``aten::add.Tensor``.
    operator: str
    #: The nodes whose results it reads.
    inputs: tuple[str, ...]
    #: Its partition, counted from 1, or ``None`` if it was not delegated.
    partition: int | None
    #: Why it was not delegated, or ``None`` if it was.
    reason: str | None

"""A model's inputs and outputs, as a packed folder describes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    #: As in ``float32 [1..64, 3], contiguous``, or ``Int``.
    type: str
    #: These three are a tensor's. The shape is the example's.
    dtype: str | None = None
    shape: Sequence[int] = ()
    dim_order: Sequence[int] = ()
    #: The example's, if it is no tensor.
    value: Any = None
    notes: list[str] = field(default_factory=list)
    #: For each size: the least, the greatest, and its formula, which equal sizes share.
    sizes: Sequence[tuple[int, int, str]] = ()

    @property
    def is_contiguous(self) -> bool:
        return list(self.dim_order) == sorted(self.dim_order)


@dataclass(frozen=True)
class Signature:
    inputs: list[Port]
    outputs: list[Port]
    has_state: bool
    is_random: bool

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Signature":
        ports = {
            side: [Port(**port) for port in stored[side]]
            for side in ("inputs", "outputs")
        }
        return cls(**{**stored, **ports})

    def limits(self) -> Iterator[tuple[int, int, int, int, tuple[int, int] | None]]:
        """Yield each input's position, dimension and bounds, and an earlier size that it equals."""
        first: dict[str, tuple[int, int]] = {}
        for position, port in enumerate(self.inputs):
            for dim, (least, most, formula) in enumerate(port.sizes):
                same = first.get(formula) if least < most else None
                first.setdefault(formula, (position, dim))
                yield position, dim, least, most, same

    @property
    def has_ranges(self) -> bool:
        return any(".." in port.type for port in (*self.inputs, *self.outputs))

"""One call of an operator."""

import copy
import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

#: The same on every machine, and odd, so that the work does not divide evenly.
THREADS = 3

_MAX_SIZES_VARIED = 4


class Kind(enum.Enum):
    """How a call differs from its sample. `skip` in opsmith.toml takes these names."""

    SAMPLE = "samples"
    SIZES = "sizes"
    RANK = "ranks"
    ZERO_DIM = "0-d"
    STRIDES = "strides"
    ALIGNMENT = "alignment"
    ALIASING = "aliasing"
    DTYPE = "dtypes"
    #: One tensor's shape no longer fits the others'.
    MISMATCH = "mismatches"
    #: An argument that is no tensor has another value.
    NUMBERS = "numbers"
    #: So has an element of an integer tensor.
    INTEGERS = "integers"
    LARGE = "large-values"
    TINY = "tiny-values"
    NAN = "nan"
    INFINITY = "infinity"
    ZEROS = "zeros"
    #: Equal neighbours, and values halfway between two integers.
    TIES = "ties"
    THREADS = "threads"


#: Those that change only what the floating-point tensors hold.
VALUE_KINDS = frozenset(
    (Kind.LARGE, Kind.TINY, Kind.NAN, Kind.INFINITY, Kind.ZEROS, Kind.TIES)
)


@dataclass(frozen=True, eq=False)
class Call:
    label: str
    #: Every argument, by name, in the schema's order.
    values: dict[str, Any]
    keyword_only: frozenset[str]
    mutated: frozenset[str]
    #: The last change that made it, and all of them.
    kind: Kind = Kind.SAMPLE
    kinds: frozenset[Kind] = frozenset()
    #: The position of the sample that it comes from.
    origin: int = 0
    threads: int = THREADS
    #: The integer tensors whose values the reference limits, as it does an index's.
    indices: frozenset[str] = frozenset()
    #: Gives dense copies of its tensors this call's places in memory, if they are special.
    arrange: Callable[["Call"], "Call"] | None = None

    @property
    def is_sample(self) -> bool:
        return self.kind is Kind.SAMPLE

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(
            v for name, v in self.values.items() if name not in self.keyword_only
        )

    @property
    def kwargs(self) -> dict[str, Any]:
        return {name: v for name, v in self.values.items() if name in self.keyword_only}

    @cached_property
    def data(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What a reproducer loads."""
        return self.args, self.kwargs

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        """The tensor arguments; one in a list is named like "xs[0]"."""
        found = {}
        for name, value in self.values.items():
            items = (
                enumerate(value) if isinstance(value, list | tuple) else [(None, value)]
            )
            for index, item in items:
                if isinstance(item, torch.Tensor):
                    found[name if index is None else f"{name}[{index}]"] = item
        return found

    @property
    def elements(self) -> int:
        """How many its largest tensor has."""
        return max((tensor.numel() for tensor in self.tensors.values()), default=0)

    def is_mutated(self, tensor_name: str) -> bool:
        return tensor_name.partition("[")[0] in self.mutated

    def mapped(self, change: Callable[[str, torch.Tensor], Any]) -> "Call":
        def visit(name: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [visit(f"{name}[{i}]", item) for i, item in enumerate(value)]
            return change(name, value) if isinstance(value, torch.Tensor) else value

        return self.with_values({n: visit(n, v) for n, v in self.values.items()})

    def copied(self) -> "Call":
        """Copy the tensors, with their strides and the memory that they share."""
        tensors = self.tensors.values()
        is_apart = len({t.untyped_storage().data_ptr() for t in tensors}) == len(
            tensors
        )
        if is_apart and all(map(_fills_its_memory, tensors)):  # Ten times as quick.
            return self.mapped(lambda _, tensor: tensor.clone())
        shared: dict[int, Any] = {}
        return self.mapped(lambda _, tensor: copy.deepcopy(tensor, shared))

    def dense(self) -> "Call":
        """Give each tensor contiguous memory of its own."""
        return self.mapped(lambda _, t: t.clone(memory_format=torch.contiguous_format))

    def with_values(self, changed: dict[str, Any]) -> "Call":
        # dataclasses.replace would take a tenth of a check's time.
        return Call(
            *(self.label, self.values | changed, self.keyword_only, self.mutated),
            *(self.kind, self.kinds, self.origin, self.threads),
            *(self.indices, self.arrange),
        )

    def named(self, kind: Kind, how: str) -> "Call":
        label = f"{self.label} {'with' if self.is_sample else 'and'} {how}"
        return replace(self, label=label, kind=kind, kinds=self.kinds | {kind})

    def varied(
        self,
        kind: Kind,
        how: str,
        change: Callable[[torch.Tensor], torch.Tensor],
        only: str | None = None,
    ) -> "Call":
        call = self.mapped(lambda name, t: change(t) if only in (None, name) else t)
        return call.named(kind, how)

    def arranged(
        self, kind: Kind, how: str, arrange: Callable[["Call"], "Call"]
    ) -> "Call":
        return replace(arrange(self).named(kind, how), arrange=arrange)

    @property
    def sizes(self) -> list[int]:
        """The distinct sizes of its tensors, the first tensor's first."""
        sizes = (
            size
            for tensor in self.tensors.values()
            for size in tensor.shape
            if size > 1
        )
        return list(dict.fromkeys(sizes))[:_MAX_SIZES_VARIED]

    def place_of(self, size: int) -> str:
        """Name the first dimension that has a size."""
        return self.places_of(size)[0]

    def places_of(self, size: int) -> list[str]:
        """Name the dimensions that have a size, in the first tensor that has it."""
        name, tensor = next((n, t) for n, t in self.tensors.items() if size in t.shape)
        return [
            f"{name}.shape[{dim}]" for dim, n in enumerate(tensor.shape) if n == size
        ]


def _fills_its_memory(tensor: torch.Tensor) -> bool:
    is_plain = tensor.is_contiguous() and not tensor.is_conj()
    return is_plain and tensor.nbytes == tensor.untyped_storage().nbytes()


def seeded(seed: int = 0) -> torch.Generator:
    """The same project always gets the same calls."""
    # Samples are drawn with small seeds, and noise from the same one would follow them.
    return torch.Generator().manual_seed(seed + (1 << 31))

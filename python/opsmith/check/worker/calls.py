"""One call of an operator, and variations on it."""

import copy
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

_MAX_SIZES_VARIED = 4
# Long enough to reach a kernel's vectorised and threaded paths, and a prime.
_LARGE_SIZE = 1021
_MAX_ELEMENTS = 1 << 22
_OTHER_DTYPES = (torch.float64, torch.float16, torch.bfloat16, torch.int32)


class Kind(enum.Enum):
    SAMPLE = enum.auto()
    STRIDES = enum.auto()
    SIZES = enum.auto()
    DTYPE = enum.auto()
    #: One tensor's shape no longer fits the others'.
    MISMATCH = enum.auto()


@dataclass(frozen=True)
class Call:
    label: str
    #: Every argument, by name, in the schema's order.
    values: dict[str, Any]
    keyword_only: frozenset[str]
    mutated: frozenset[str]
    kind: Kind = Kind.SAMPLE

    @property
    def args(self) -> tuple[Any, ...]:
        return tuple(
            v for name, v in self.values.items() if name not in self.keyword_only
        )

    @property
    def kwargs(self) -> dict[str, Any]:
        return {name: v for name, v in self.values.items() if name in self.keyword_only}

    @property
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

    def is_mutated(self, tensor_name: str) -> bool:
        return tensor_name.partition("[")[0] in self.mutated

    def mapped(self, change: Callable[[str, torch.Tensor], Any]) -> "Call":
        def visit(name: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [visit(f"{name}[{i}]", item) for i, item in enumerate(value)]
            return change(name, value) if isinstance(value, torch.Tensor) else value

        return replace(
            self, values={n: visit(n, value) for n, value in self.values.items()}
        )

    def copied(self) -> "Call":
        """Copy the tensors, strides and all, so that a run cannot disturb the next."""
        return self.mapped(lambda _, tensor: copy.deepcopy(tensor))

    def varied(
        self,
        kind: Kind,
        how: str,
        change: Callable[[torch.Tensor], torch.Tensor],
        only: str | None = None,
    ) -> "Call":
        call = self.mapped(lambda name, t: change(t) if only in (None, name) else t)
        return replace(call, label=f"{self.label} with {how}", kind=kind)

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

    def resized(self, old: int, new: int) -> "Call":
        """Change every dimension of one size, so that the shapes still fit together."""

        def change(tensor: torch.Tensor) -> torch.Tensor:
            for dim, size in enumerate(tensor.shape):
                if size == old:
                    tensor = tensor.index_select(dim, torch.arange(new) % old)
            return tensor

        return self.varied(Kind.SIZES, f"{self.place_of(old)} changed to {new}", change)

    def place_of(self, size: int) -> str:
        """Name the first dimension that has a size."""
        name, tensor = next((n, t) for n, t in self.tensors.items() if size in t.shape)
        return f"{name}.shape[{tensor.shape.index(size)}]"


def grown(size: int) -> int:
    """An odd size beyond ``size``."""
    return 2 * size + 1


def variations(sample: Call) -> Iterator[Call]:
    for vary in (size_variations, stride_variations, dtype_variations, mismatches):
        yield from vary(sample)


def size_variations(sample: Call) -> Iterator[Call]:
    for size in sample.sizes:
        for new in (grown(size), 1, 0):
            yield sample.resized(size, new)
        elements = sum(
            t.numel() * (_LARGE_SIZE / size) ** t.shape.count(size)
            for t in sample.tensors.values()
        )
        if size < _LARGE_SIZE and elements <= _MAX_ELEMENTS:
            yield sample.resized(size, _LARGE_SIZE)


def stride_variations(sample: Call) -> Iterator[Call]:
    for name, tensor in sample.tensors.items():
        changes: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}
        if tensor.dim() >= 2:
            changes["transposed in memory"] = lambda t: t.mT.contiguous().mT
        if tensor.dim() == 4:
            changes["channels_last"] = channels_last
        if tensor.dim() >= 1:
            changes["a strided view"] = lambda t: torch.stack([t.flip(-1), t], -1)[
                ..., 1
            ]
            if not sample.is_mutated(name):
                changes["broadcast"] = lambda t: t[:1].clone().expand(t.shape)
        for how, change in changes.items():
            yield sample.varied(Kind.STRIDES, f"{name} {how}", change, only=name)


def dtype_variations(sample: Call) -> Iterator[Call]:
    floats = [
        name for name, tensor in sample.tensors.items() if tensor.is_floating_point()
    ]
    for dtype in _OTHER_DTYPES if floats else ():
        yield as_dtype(sample, dtype)
    for name, tensor in sample.tensors.items():
        if floats != [name]:
            wide, narrow = (
                (torch.float64, torch.float32)
                if name in floats
                else (torch.int64, torch.int32)
            )
            other = narrow if tensor.dtype == wide else wide
            how = f"{name} as {dtype_name(other)}"
            yield sample.varied(Kind.DTYPE, how, _converter(other), only=name)


def mismatches(sample: Call) -> Iterator[Call]:
    tensors = sample.tensors
    for name, tensor in tensors.items() if len(tensors) > 1 else ():
        for dim in sorted({0, tensor.dim() - 1}) if tensor.dim() else ():
            if tensor.shape[dim] > 2:
                how = f"{name} alone one shorter in dimension {dim}"
                yield sample.varied(Kind.MISMATCH, how, _shortener(dim), only=name)


def as_dtype(sample: Call, dtype: torch.dtype) -> Call:
    return sample.varied(
        Kind.DTYPE,
        f"{dtype_name(dtype)} tensors",
        lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor,
    )


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor.contiguous(memory_format=torch.channels_last)
        if tensor.dim() == 4
        else tensor
    )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _converter(dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.to(dtype)


def _shortener(dim: int) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.narrow(dim, 0, tensor.shape[dim] - 1).clone()

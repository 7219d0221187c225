"""Calls with the same values, laid out in other ways."""

import functools
import itertools
from collections.abc import Callable, Iterator

import torch

from opsmith.check.variations.call import Call, Kind
from opsmith.check.variations.order import has_no_ties

Change = Callable[[torch.Tensor], torch.Tensor]
#: What ``Call.arranged`` takes. It can be pickled, for the process that looks into a crash.
Layout = tuple[Kind, str, Callable[[Call], Call]]


def strided_layouts(sample: Call) -> Iterator[Layout]:
    for name, tensor in sample.tensors.items():
        changes: dict[str, Change] = {}
        if tensor.dim() >= 2:
            changes["transposed in memory"] = _transposed
        if tensor.dim() == 4:
            changes["channels_last"] = channels_last
        if tensor.dim() >= 1:
            changes["a strided view"] = _every_other
            # It makes ties. Among floats, those are told from mistakes later.
            is_distinct = not tensor.is_floating_point() and has_no_ties(tensor)
            if not sample.is_mutated(name) and (
                name in sample.indices or not is_distinct
            ):
                changes["broadcast"] = _broadcast
        for how, change in changes.items():
            arrange = functools.partial(_changed, only=name, change=change)
            yield Kind.STRIDES, f"{name} {how}", arrange


def _shifted(call: Call) -> Call:
    """As in ``x[1:]``."""

    def shift(_: str, tensor: torch.Tensor) -> torch.Tensor:
        flat = tensor.flatten()
        return torch.cat([flat[:1], flat])[1:].view(tensor.shape)

    return call.mapped(shift)


MISALIGNED: Layout = (
    Kind.ALIGNMENT,
    "each tensor starting one element into its memory",
    _shifted,
)


def alike_pairs(sample: Call) -> Iterator[tuple[str, str]]:
    """Yield the pairs of arguments for which one tensor could be passed."""
    for (first, a), (second, b) in itertools.combinations(sample.tensors.items(), 2):
        is_written_twice = sample.is_mutated(first) and sample.is_mutated(second)
        if (a.shape, a.dtype) == (b.shape, b.dtype) and not is_written_twice:
            yield first, second


def aliased(sample: Call, first: str, second: str) -> Call:
    return sample.arranged(
        Kind.ALIASING,
        f"one tensor as both {first} and {second}",
        functools.partial(_twice, first=first, second=second),
    )


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return (
        tensor.contiguous(memory_format=torch.channels_last)
        if tensor.dim() == 4
        else tensor
    )


def _twice(call: Call, first: str, second: str) -> Call:
    return _changed(call, second, lambda _: call.tensors[first])


def _transposed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.mT.contiguous().mT


def _broadcast(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[:1].clone().expand(tensor.shape)


def _every_other(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor.flip(-1), tensor], -1)[..., 1]


def _changed(call: Call, only: str, change: Change) -> Call:
    return call.mapped(lambda name, tensor: change(tensor) if name == only else tensor)

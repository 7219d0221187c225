"""Calls with other sizes, which fit together or do not."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from opsmith.check.variations.call import Call, Kind, seeded
from opsmith.check.variations.order import has_no_ties, ordered_like

_SMALL_ELEMENTS = 1 << 12
_SMALL_SIZES = (37, 19, 11, 13)
# The most by which a repeated element is made smaller.
_JITTER = 1 / 16
_MAX_DIMS = 4
_GOLDEN = 0.6180339887498949


def grown(size: int) -> int:
    """An odd size beyond ``size``."""
    return 2 * size + 1


def resized(call: Call, old: int, new: int) -> Call:
    """Change every dimension of one size, so that the shapes still fit together."""
    generator = seeded()

    def change(name: str, tensor: torch.Tensor) -> torch.Tensor:
        shape = [new if size == old else size for size in tensor.shape]
        if name not in call.indices:
            return stretched(tensor, shape, generator)
        indices = repeated(tensor, shape)
        fits = not 0 < new < old or not tensor.numel() or tensor.max() >= old
        return ordered_like(tensor, indices if fits else indices % new)

    return call.mapped(change).named(
        Kind.SIZES, f"{call.place_of(old)} changed to {new}"
    )


def repeated(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Cut or repeat each dimension. The order has no period, which could hide a wrapped index."""
    for dim, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
        if old != new:
            places = torch.arange(new)
            places[old:] = (places[old:].square() * 40503 >> 9) % old
            tensor = tensor.index_select(dim, places)
    return tensor


def stretched(
    tensor: torch.Tensor, shape: Sequence[int], generator: torch.Generator
) -> torch.Tensor:
    """Give a tensor another shape, and values like its own."""
    changed = repeated(tensor, shape)
    if changed.numel() and any(map(int.__gt__, shape, tensor.shape)):
        changed = _untied(tensor, changed, generator)
    return ordered_like(tensor, changed)


def size_variations(sample: Call) -> Iterator[Call]:
    for size in sample.sizes:
        for new in (grown(size), 1, 0):
            yield resized(sample, size, new)


def smaller(sample: Call) -> Iterator[Call]:
    """Offer ever smaller forms of a large sample, which is slow to vary in every way."""
    for size, new in zip(sample.sizes, _SMALL_SIZES, strict=False):
        if size > new and sample.elements > _SMALL_ELEMENTS:
            sample = resized(sample, size, new)
            yield sample


def rank_variations(sample: Call) -> Iterator[Call]:
    if sample.elements:
        yield sample.varied(Kind.RANK, "one more dimension", lambda t: t[None].clone())
    if sample.elements and all(tensor.numel() for tensor in sample.tensors.values()):
        yield sample.varied(
            Kind.RANK, "1-d tensors", lambda t: t[(0,) * (t.dim() - 1)].clone()
        )
        yield sample.varied(
            Kind.ZERO_DIM, "0-d tensors", lambda t: t.flatten()[0].clone()
        )


def mismatches(sample: Call) -> Iterator[Call]:
    tensors = sample.tensors
    for name, tensor in tensors.items() if len(tensors) > 1 else ():
        for dim in sorted({0, tensor.dim() - 1}) if tensor.dim() else ():
            if tensor.shape[dim] > 2:
                how = f"{name} alone one shorter in dimension {dim}"
                shorten = functools.partial(_shortened, dim=dim)
                yield sample.varied(Kind.MISMATCH, how, shorten, only=name)


def other_mismatches(sample: Call) -> Iterator[Call]:
    """Those that get past a check of only some sizes, or of the number of elements."""
    tensors = sample.tensors
    for name, tensor in tensors.items() if len(tensors) > 1 and sample.elements else ():
        shape, shapes = list(tensor.shape), []
        for dim, size in enumerate(shape[:_MAX_DIMS]):
            is_inner = 0 < dim < len(shape) - 1
            others = [size + 1, 1, *[size - 1] * is_inner] if size > 1 else []
            shapes += [[*shape[:dim], other, *shape[dim + 1 :]] for other in others]
        changes: list[Any] = [
            functools.partial(_stretched, shape=other) for other in shapes
        ]
        if len(set(shape[-2:])) == 2:
            changes.append(lambda t: t.mT.contiguous())
        for change in changes if tensor.numel() else ():
            how = f"{name} alone of shape {list(change(tensor).shape)}"
            yield sample.varied(Kind.MISMATCH, how, change, only=name)


def _stretched(tensor: torch.Tensor, shape: list[int]) -> torch.Tensor:
    return ordered_like(tensor, repeated(tensor, shape))


def _shortened(tensor: torch.Tensor, dim: int) -> torch.Tensor:
    return tensor.narrow(dim, 0, tensor.shape[dim] - 1).clone()


def _untied(
    original: torch.Tensor, repeated: torch.Tensor, generator: torch.Generator
) -> torch.Tensor:
    """Repeating makes ties, which would leave an argmax or a sort several right answers."""
    if not has_no_ties(original):
        return repeated
    count = repeated.numel()
    if original.is_floating_point():
        # Steps of the golden ratio are distinct, and far quicker than a permutation.
        start = torch.rand((), dtype=torch.float64, generator=generator)
        steps = torch.arange(count, dtype=torch.float64).mul_(_GOLDEN)
        factors = steps.add_(start).frac_().mul_(-_JITTER).add_(1).view(repeated.shape)
        is_whole = (original == original.round()).all()  # Such as counts, or labels.
        return repeated if is_whole else factors.mul_(repeated).to(repeated.dtype)
    if original.dtype in (torch.int32, torch.int64):
        distinct = torch.randperm(count, generator=generator) + original.min()
        return distinct.view(repeated.shape).to(repeated.dtype)
    return repeated

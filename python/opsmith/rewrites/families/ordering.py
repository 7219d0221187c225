"""Sorting, and what follows from an order. ExecuTorch has only `topk`."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import (
    along,
    differs_from_previous,
    is_large,
    most,
    sorted_by_topk,
    stably_sorted,
)

aten = torch.ops.aten

Pair = tuple[Tensor, Tensor]


@register(aten.sort.default, aten.sort.stable)
def sort(values: Tensor, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    return along(lambda lines: sorted_by_topk(lines, descending), values, dim)


def _ranked(lines: Tensor, rank: Tensor) -> Pair:
    values, order = stably_sorted(lines)
    rank = rank.expand(*lines.shape[:-1], 1)
    return values.gather(-1, rank), order.gather(-1, rank)


@register(aten.kthvalue.default)
def kth_value(values: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    rank = torch.full((1,), k - 1, dtype=torch.int64)
    return along(lambda lines: _ranked(lines, rank), values, dim, keepdim)


def _median(lines: Tensor, skips_nan: bool) -> Pair:
    """NaN sorts last, so the first NaN has the rank that counts the numbers."""
    numbers = (lines == lines).long().sum(-1, keepdim=True)
    middle = (numbers - 1).clamp(min=0).div(2, rounding_mode="floor")
    is_whole = numbers == lines.shape[-1]
    return _ranked(lines, middle if skips_nan else middle.where(is_whole, numbers))


@register(aten.median.dim)
def median(values: Tensor, dim: int, keepdim: bool = False) -> Any:
    return along(lambda lines: _median(lines, False), values, dim, keepdim)


@register(aten.nanmedian.dim)
def nan_median(values: Tensor, dim: int, keepdim: bool = False) -> Any:
    return along(lambda lines: _median(lines, True), values, dim, keepdim)


@register(aten.median.default)
def median_of_all(values: Tensor) -> Any:
    return values.flatten().median(0).values


@register(aten.nanmedian.default)
def nan_median_of_all(values: Tensor) -> Any:
    return values.flatten().nanmedian(0).values


@register(aten.mode.default)
def mode(values: Tensor, dim: int = -1, keepdim: bool = False) -> Any:
    """Return the least of the most frequent values, and its last position."""

    def most_frequent(lines: Tensor) -> Pair:
        ordered, order = stably_sorted(lines)
        run = differs_from_previous(ordered).long().cumsum(-1) - 1
        counts = torch.zeros_like(run).scatter_add(-1, run, torch.ones_like(run))
        last = counts.cumsum(-1).gather(-1, counts.argmax(-1, keepdim=True)) - 1
        return ordered.gather(-1, last), order.gather(-1, last)

    return along(most_frequent, values, dim, keepdim)


@register(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search(
    sequence: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Search by halves, for all values at once. NaN comes after every element."""
    if not torch.is_tensor(values):
        values = torch.full((), values, dtype=torch.result_type(sequence, values))
    sequence = sequence if sorter is None else sequence.gather(-1, sorter)
    wanted, length = (
        values.flatten() if sequence.dim() == 1 else values,
        sequence.shape[-1],
    )
    below = torch.zeros_like(wanted, dtype=torch.int64)
    for bit in reversed(range(int(min(most(length), 1 << 31)).bit_length())):
        further = below + (1 << bit)
        last = sequence.gather(-1, further.clamp(max=length) - 1)
        is_later = last > wanted if right or side == "right" else last >= wanted
        below = below.where(is_later | (further > length), further)
    return below.view(values.shape).to(torch.int32 if out_int32 else torch.int64)


@register(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(values: Any, edges: Tensor, **options: Any) -> Any:
    is_many = torch.is_tensor(values) and is_large(values)
    return (torch.searchsorted if is_many else search)(edges, values, **options)

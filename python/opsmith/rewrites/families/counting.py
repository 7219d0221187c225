"""Histograms, and the distinct elements of a tensor."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import (
    bincount_limit,
    differs_from_previous,
    is_fixed,
    positions,
    sorted_by_topk,
    stably_sorted,
)

aten = torch.ops.aten

Triple = tuple[Tensor, Tensor, Tensor]


def _totals(bins: Tensor, weights: Tensor, count: Any) -> Tensor:
    return weights.new_zeros(count).scatter_add(0, bins, weights)


@register(aten.histc.default)
def histc(values: Tensor, bins: int = 100, low: Any = 0, high: Any = 0) -> Tensor:
    values = values.flatten()
    if low == high:
        low, high = values.amin(0, keepdim=True), values.amax(0, keepdim=True)
        margin = (low == high).to(values.dtype)
        low, high = low - margin, high + margin
    else:  # PyTorch rounds them to the dtype too.
        low, high = values.new_full([1], low), values.new_full([1], high)
    is_inside = (values >= low) & (values <= high)
    at = ((values - low) * bins / (high - low)).masked_fill(~is_inside, 0)
    return _totals(at.long().clamp(max=bins - 1), is_inside.long(), bins).to(
        values.dtype
    )


@register(aten.histogram.bins_tensor)
def histogram(
    values: Tensor,
    edges: Tensor,
    *,
    weight: Tensor | None = None,
    density: bool = False,
) -> tuple[Tensor, Tensor]:
    values = values.flatten()
    weight = torch.ones_like(values) if weight is None else weight.flatten()
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    at = torch.bucketize(values, edges[1:-1], right=True)
    totals = _totals(at, weight.masked_fill(~is_inside, 0), edges.shape[0] - 1)
    return totals / totals.sum() / edges.diff() if density else totals, edges.clone()


@register(aten.bincount.default)
def bincount(
    values: Tensor, weights: Tensor | None = None, minlength: Any = 0
) -> Tensor:
    least = torch.full((1,), minlength, dtype=torch.int64)
    length = torch.cat([values.long() + 1, least]).amax(0).item()
    torch._check(length >= minlength)
    torch._check(length <= bincount_limit(minlength))
    if weights is None:
        weights = torch.ones_like(values, dtype=torch.int64)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return _totals(values.long(), weights, length)


def _runs(items: Tensor, is_first: Tensor, order: Tensor | None) -> Triple:
    """Return the first row of each run, each row's run, and each run's length."""
    starts = is_first.nonzero().view(-1)
    if is_fixed(items.shape[0]):  # Or lowering cannot order the result's strides.
        torch._check(starts.shape[0] >= 1)
    run = is_first.long().cumsum(0) - 1
    counts = _totals(run, torch.ones_like(run), starts.shape[0])
    inverse = run if order is None else torch.zeros_like(run).scatter(0, order, run)
    return items.index_select(0, starts), inverse, counts


def _of_rows(tensor: Tensor, dim: int, is_sorted: bool) -> Triple:
    """Sorting compares every pair of rows."""
    items, order = tensor.movedim(dim, 0), None
    rows = items.reshape(items.shape[0], -1)
    if is_sorted:
        first = (rows[:, None] != rows).long().argmax(-1, keepdim=True)
        ranks = (rows[:, None] > rows).long().gather(-1, first).sum((1, 2))
        order = sorted_by_topk(ranks)[1]
        items, rows = items.index_select(0, order), rows.index_select(0, order)
    at = positions(rows[:, 0], 0)
    is_first = (rows != rows.index_select(0, (at - 1).clamp(min=0))).any(1) | (at == 0)
    distinct, inverse, counts = _runs(items, is_first, order)
    return distinct.movedim(0, dim), inverse, counts


def _of_elements(tensor: Tensor, is_sorted: bool) -> Triple:
    items, order = (
        stably_sorted(tensor.flatten()) if is_sorted else (tensor.flatten(), None)
    )
    distinct, inverse, counts = _runs(items, differs_from_previous(items), order)
    return distinct, inverse.view(tensor.shape), counts


@register(aten._unique2.default)
def unique(tensor: Tensor, *_: Any) -> Triple:
    return _of_elements(tensor, True)


@register(aten._unique.default)
def unique_without_counts(tensor: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _of_elements(tensor, True)[:2]


@register(aten.unique_dim.default)
def unique_rows(tensor: Tensor, dim: int, *_: Any) -> Triple:
    return _of_rows(tensor, dim, True)


@register(aten.unique_consecutive.default)
def unique_consecutive(
    tensor: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Triple:
    return _of_elements(tensor, False) if dim is None else _of_rows(tensor, dim, False)

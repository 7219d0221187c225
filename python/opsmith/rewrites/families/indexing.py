"""Reading and writing at indices."""

import math
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import coordinates, in_float32, positions

aten = torch.ops.aten

_BAG_SUM, _BAG_MEAN = 0, 1


@register(aten.masked_select.default)
def masked_select(values: Tensor, mask: Tensor) -> Tensor:
    values, mask = torch.broadcast_tensors(values, mask)
    return values.flatten().index_select(0, mask.flatten().nonzero().view(-1))


@register(aten.nonzero_static.default)
def nonzero_static(values: Tensor, *, size: Any, fill_value: int = -1) -> Tensor:
    found = (values != 0).flatten()
    slots = (found.long().cumsum(0) - 1).masked_fill(~found, size).clamp(max=size)
    flat = torch.full((size + 1,), -1).scatter(0, slots, positions(slots, 0))[
        :size, None
    ]
    return coordinates(flat.clamp(min=0), values.shape).masked_fill(
        flat < 0, fill_value
    )


def _written(target: Tensor, at: Tensor, source: Tensor, adds: bool = False) -> Tensor:
    flat, at = target.flatten(), at.flatten()
    write = flat.scatter_add if adds else flat.scatter
    return write(0, at, source.flatten().to(target.dtype)).view(target.shape)


def _addresses(tensor: Tensor) -> Tensor:
    return torch.arange(tensor.numel()).view(tensor.shape)


@register(aten.put.default)
def put(target: Tensor, at: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return _written(target, at.where(at >= 0, at + target.numel()), source, accumulate)


@register(aten.diagonal_scatter.default)
def diagonal_scatter(target: Tensor, source: Tensor, *diagonal: int) -> Tensor:
    return _written(target, _addresses(target).diagonal(*diagonal), source)


@register(aten.as_strided_scatter.default)
def strided_scatter(
    target: Tensor, source: Tensor, size: Any, stride: Any, offset: Any = None
) -> Any:
    if not target.is_contiguous():
        return NotImplemented
    at = _addresses(target).flatten()[offset or 0 :].clone().as_strided(size, stride)
    return _written(target, at, source)


@register(aten.scatter.reduce, aten.scatter.value_reduce)
def old_scatter_reduce(
    target: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str
) -> Tensor:
    if not torch.is_tensor(source):
        source = torch.full(index.shape, source, dtype=target.dtype)
    if reduce == "add":
        return target.scatter_add(dim, index, source)
    return target.scatter_reduce(dim, index, source, "prod")


@register(aten.index_reduce.default)
def index_reduce(
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    lines = (
        index.view(-1, *positions(source, dim).shape[1:])
        if source.dim()
        else index.view(())
    )
    return target.scatter_reduce(
        dim, lines.expand(source.shape), source, reduce, include_self=include_self
    )


def _segments(count: Any, starts: Tensor) -> Tensor:
    """Return the segment of each position, given where all but the first one start."""
    marks = starts.new_zeros(*starts.shape[:-1], count + 1, dtype=torch.int64)
    ones = torch.ones_like(starts, dtype=torch.int64)
    return marks.scatter_add(-1, starts.long(), ones).cumsum(-1)[..., :count]


@register(aten.segment_reduce.default)
def segment_reduce(
    values: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> Tensor:
    """Elements before the first segment and after the last go to two that are dropped."""
    if offsets is None:
        offsets = aten.constant_pad_nd(lengths, [1, 0]).cumsum(-1)
    axis %= values.dim()
    neutral = {"max": -math.inf, "min": math.inf, "prod": 1}.get(reduce, 0)
    shape = (*values.shape[:axis], offsets.shape[-1] + 1, *values.shape[axis + 1 :])
    later = (..., *[None] * (values.dim() - axis - 1))
    segments = _segments(values.shape[axis], offsets)[later].expand(values.shape)
    start = values.new_full(shape, neutral if initial is None else initial)
    if reduce in ("sum", "mean"):
        result = start.scatter_add(axis, segments, values)
    else:
        result = start.scatter_reduce(axis, segments, values, reduce)
    result, counts = result.narrow(axis, 1, shape[axis] - 2), offsets.diff()[later]
    if reduce != "mean":
        return result.clone()
    return result / (counts if initial is None else counts.clamp(min=1)).to(
        values.dtype
    )


@register(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradients: bool = False,
    mode: int = _BAG_SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    """Padding goes to a last bag, which is dropped. The other results serve gradients."""
    count = offsets.shape[0] - has_last_offset
    bags = _segments(indices.shape[0], offsets[1:count]).masked_fill(
        indices == padding, count
    )
    rows = table.index_select(0, indices.long())
    rows = rows if weights is None else rows * weights[:, None]
    empty = rows.new_zeros(count + 1, rows.shape[1])
    if mode in (_BAG_SUM, _BAG_MEAN):
        result = empty.index_put([bags], rows, accumulate=True)
    else:
        every = bags[:, None].expand(rows.shape)
        result = empty.scatter_reduce(0, every, rows, "amax", include_self=False)
    sizes = bags.new_zeros(count + 1).scatter_add(0, bags, torch.ones_like(bags))
    result = result / sizes.clamp(min=1)[:, None] if mode == _BAG_MEAN else result
    return result[:count], bags, sizes[:count], sizes[:count]


@register(aten.grid_sampler_3d.default)
@in_float32
def sample_volume(
    volume: Tensor, grid: Tensor, mode: int, padding: int, corners: bool
) -> Any:
    """Each dimension doubles the voxels that a point reads, unless the mode is nearest."""
    if mode > 1:  # Bicubic, which PyTorch 2.15 added.
        return NotImplemented
    (batch, channels, *sizes), (zeros, reflection) = volume.shape, (0, 2)
    address, share = torch.zeros(1, dtype=torch.int64), volume.new_ones(1)
    for size, at in zip(sizes, grid.flatten(1, 3).unbind(-1)[::-1], strict=True):
        if padding == reflection:
            at = ((at - 1).remainder(4) - 2).abs() - 1
        at = (at + 1) / 2 * (size - 1) if corners else ((at + 1) * size - 1) / 2
        at = at[..., None] if padding == zeros else at[..., None].clamp(0, size - 1)
        taps = at.round() if mode else at.floor() + torch.arange(2)
        own = torch.ones_like(taps) if mode else 1 - (taps - at).abs()
        is_outside = ~((taps >= 0) & (taps < size))
        taps, own = taps.masked_fill(is_outside, 0), own.masked_fill(is_outside, 0)
        address = (address[..., None] * size + taps.long()[..., None, :]).flatten(-2)
        share = (share[..., None] * own[..., None, :]).flatten(-2)
    first = torch.arange(batch).view(-1, 1, 1) * math.prod(sizes)
    voxels = (
        volume.flatten(2).mT.flatten(0, 1).index_select(0, (first + address).flatten())
    )
    voxels = voxels.view(*share.shape, channels).masked_fill(share[..., None] == 0, 0)
    return (voxels * share[..., None]).sum(2).mT.unflatten(2, grid.shape[1:4])

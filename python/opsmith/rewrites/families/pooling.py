"""Max pooling whose windows are not evenly spaced."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import is_fixed, positions

aten = torch.ops.aten


def _largest(images: Tensor, windows: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """:param windows: For each last dimension, positions as [..., results, taps]."""
    sizes, first = images.shape[-len(windows) :], images.dim() - len(windows)
    indices = torch.arange(math.prod(sizes)).view(sizes).expand(images.shape)
    # From the last dimension, so that the first of equal elements wins.
    for dim, window in reversed(list(enumerate(windows, first))):
        lines, sources = images.movedim(dim, -1), indices.movedim(dim, -1)
        at = window.flatten(-2)
        at = at.view(*at.shape[:-1], *[1] * (lines.dim() - at.dim()), -1)
        at = at.expand(*lines.shape[:-1], -1)
        # Not max(), which XNNPACK takes and then fails to lower.
        tap = lines.gather(-1, at).unflatten(-1, window.shape[-2:]).argmax(-1)
        chosen = at.gather(-1, positions(tap, -1) * window.shape[-1] + tap)
        images = lines.gather(-1, chosen).movedim(-1, dim)
        indices = sources.gather(-1, chosen).movedim(-1, dim)
    return images, indices


@register(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def adaptive(images: Tensor, size: Sequence[Any]) -> tuple[Tensor, Tensor]:
    pairs, windows = list(zip(images.shape[-len(size) :], size, strict=True)), []
    for length, count in pairs:
        ends = torch.arange(1, count + 1)[:, None] * length
        start = (ends - length).div(count, rounding_mode="floor")
        last = (ends - 1).div(count, rounding_mode="floor")
        windows.append(last.minimum(start + torch.arange(length // count + 2)))
    values, indices = _largest(images, windows)
    if all(is_fixed(length, count) and not length % count for length, count in pairs):
        pool = aten.max_pool2d if len(size) == 2 else aten.max_pool3d
        batch = images.reshape(-1, *images.shape[-len(size) - 1 :])
        windows_sizes = [length // count for length, count in pairs]
        values = pool(batch, windows_sizes).view(values.shape)
    return values, indices


@register(aten.fractional_max_pool2d.default, aten.fractional_max_pool3d.default)
def fractional(
    images: Tensor, taps: Sequence[int], size: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    """Graham's pseudo-random starts. PyTorch's samples for an image are width first."""
    windows, rank = [], len(size)
    samples = samples[: images.shape[0]] if images.dim() == rank + 2 else samples[0]
    for at, (width, count) in enumerate(zip(taps, size, strict=True)):
        room, step = images.shape[at - rank] - width, torch.arange(count)
        shift = samples[..., 1 - at if rank == 2 else at, None]
        ratio = torch.full((1,), room, dtype=samples.dtype) / max(count - 1, 1)
        start = ((step + shift) * ratio).long() - (shift * ratio).long()
        start = torch.where(step == count - 1, torch.full((1,), room).long(), start)
        windows.append(start[..., None] + torch.arange(width))
    return _largest(images, windows)

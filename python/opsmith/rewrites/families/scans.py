"""Running results other than a sum, in log2(length) steps (Hillis and Steele, 1986)."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import HALVES, along, in_float32, most, positions

aten = torch.ops.aten

_LONGEST = 1 << 24


def _steps(lines: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the position that each element takes in, and whether there is one."""
    at, distance = positions(lines, -1), 1
    while distance < min(most(lines.shape[-1]), _LONGEST):
        yield (at - distance).clamp(min=0), at >= distance
        distance *= 2


def _scan(lines: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    for earlier, exists in _steps(lines):
        lines = combine(lines.index_select(-1, earlier), lines).where(exists, lines)
    return lines.clone()


@register(aten.cumprod.default)
def product(values: Tensor, dim: int, *, dtype: Any = None) -> Any:
    """Floats are multiplied in float64, so that no part overflows where the whole does not."""
    dtype = dtype or (values.dtype if values.is_floating_point() else torch.int64)
    wide = torch.float64 if dtype.is_floating_point else torch.int64
    result = along(
        lambda lines: _scan(lines, torch.mul), values.to(dtype).to(wide), dim
    )
    return result.to(dtype)


@register(aten.logcumsumexp.default)
@in_float32
def log_sum_exp(values: Tensor, dim: int) -> Any:
    return along(lambda lines: _scan(lines, torch.logaddexp), values, dim)


def _extreme(values: Tensor, dim: int, wins: Callable[[Tensor, Tensor], Tensor]) -> Any:
    """The latest of equal elements wins, and so does the latest NaN."""

    def running(lines: Tensor) -> tuple[Tensor, Tensor]:
        indices = positions(lines, -1).expand(lines.shape)
        for earlier, _ in _steps(lines):
            other = lines.index_select(-1, earlier)
            stays = wins(lines, other) | (lines != lines)
            lines = lines.where(stays, other)
            indices = indices.where(stays, indices.index_select(-1, earlier))
        return lines.clone(), indices.clone()

    is_narrow = values.dtype in (*HALVES, torch.bool)
    found, indices = along(running, values.float() if is_narrow else values, dim)
    return found.to(values.dtype), indices


@register(aten.cummax.default)
def maximum(values: Tensor, dim: int) -> Any:
    return _extreme(values, dim, torch.ge)


@register(aten.cummin.default)
def minimum(values: Tensor, dim: int) -> Any:
    return _extreme(values, dim, torch.le)

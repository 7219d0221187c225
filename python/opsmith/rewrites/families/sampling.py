"""Random operators, from `rand` and `randn`, which ExecuTorch has."""

import math
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import HALVES, is_fixed, sorted_by_topk

aten = torch.ops.aten

# Of a vocabulary: a block is drawn first, and then one of its words.
_BLOCK = 256
# What a float32 can choose among evenly, with room to spare.
_DIGIT = 1 << 16


def _uniform(size: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """Neither 0 nor 1, even after rounding, so that its logarithms are finite."""
    wide = torch.promote_types(dtype, torch.float32)
    half_step = torch.finfo(wide).eps / 2
    return torch.rand(size, dtype=wide).clamp(half_step / 2, 1 - half_step)


def _normal(size: Any, dtype: torch.dtype) -> Tensor:
    return torch.randn(size, dtype=torch.promote_types(dtype, torch.float32))


@register(aten.rand_like)
def uniform_like(like: Tensor, *, dtype: Any = None, **_: Any) -> Tensor:
    dtype = dtype or like.dtype
    below_one = 1 - torch.finfo(dtype).eps / 2
    drawn = _uniform(like.shape, dtype)
    return (drawn.clamp(max=below_one) if dtype in HALVES else drawn).to(dtype)


@register(aten.randn_like)
def normal_like(like: Tensor, *, dtype: Any = None, **_: Any) -> Tensor:
    return _normal(like.shape, dtype or like.dtype).to(dtype or like.dtype)


@register(aten.uniform.default)
def uniform(like: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
    return (low + (high - low) * _uniform(like.shape, like.dtype)).to(like.dtype)


@register(aten.normal_functional.default)
def normal_fill(like: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
    return (mean + std * _normal(like.shape, like.dtype)).to(like.dtype)


@register(aten.normal)
def normal(
    mean: Any, std: Any = 1, size: Any = None, *, dtype: Any = None, **_: Any
) -> Any:
    tensors = list(filter(torch.is_tensor, (mean, std)))
    size = torch.broadcast_shapes(*(t.shape for t in tensors)) if tensors else size
    dtype = dtype or (tensors[0].dtype if tensors else torch.float32)
    return (_normal(size, dtype) * std + mean).to(dtype)


@register(aten.log_normal.default)
def log_normal(like: Tensor, mean: float = 1, std: float = 2, **_: Any) -> Tensor:
    return (mean + std * _normal(like.shape, like.dtype)).exp().to(like.dtype)


@register(aten.exponential.default)
def exponential(like: Tensor, rate: float = 1, **_: Any) -> Tensor:
    return (_uniform(like.shape, like.dtype).log() / -rate).to(like.dtype)


@register(aten.cauchy.default)
def cauchy(like: Tensor, median: float = 0, sigma: float = 1, **_: Any) -> Tensor:
    angle = math.pi * (_uniform(like.shape, like.dtype) - 0.5)
    return (median + sigma * angle.tan()).to(like.dtype)


@register(aten.geometric.default)
def geometric(like: Tensor, chance: float, **_: Any) -> Tensor:
    return (_uniform(like.shape).log() / math.log1p(-chance)).ceil().to(like.dtype)


@register(aten.bernoulli)
def bernoulli(like: Tensor, chance: Any = None, **_: Any) -> Tensor:
    return (_uniform(like.shape) < (like if chance is None else chance)).to(like.dtype)


def _integers(low: Any, high: Any, size: Any, dtype: torch.dtype) -> Any:
    """Take 62 random bits, so that the remainder is even for any usual range."""
    bits = torch.zeros(size, dtype=torch.int64)
    for base in (_DIGIT // 4, _DIGIT, _DIGIT, _DIGIT):
        bits = bits * base + (_uniform(size) * base).long()
    span = torch.full((), high - low, dtype=torch.int64)
    return (bits - bits.div(span, rounding_mode="floor") * span + low).to(dtype)


@register(aten.randint)
def integers(*args: Any, dtype: Any = None, **_: Any) -> Any:
    low, high, size = (0, *args)[-3:]
    return _integers(low, high, size, dtype or torch.int64)


@register(aten.randint_like.default, aten.randint_like.low_dtype)
def integers_like(like: Tensor, *bounds: Any, dtype: Any = None, **_: Any) -> Any:
    low, high = (0, *bounds)[-2:]
    return _integers(low, high, like.shape, dtype or like.dtype)


@register(aten.randperm)
def permutation(count: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return sorted_by_topk(_uniform([count], torch.float64))[1].to(dtype or torch.int64)


def _drawn(weights: Tensor, count: Any) -> Tensor:
    """Invert the cumulative sum. An element with no weight is never the first to reach it."""
    sums = weights.cumsum(-1)
    targets = _uniform([*weights.shape[:-1], count], sums.dtype) * sums[..., -1:]
    return (sums[..., None, :] < targets[..., None]).long().sum(-1)


@register(aten.multinomial.default)
def multinomial(
    weights: Tensor, count: Any, replacement: bool = False, **_: Any
) -> Tensor:
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if not replacement and not (is_fixed(count) and count == 1):
        # Each element waits an exponential time, and the first to finish are drawn.
        return (weights / -_uniform(weights.shape, weights.dtype).log()).topk(count)[1]
    *rows, length = weights.shape
    if not is_fixed(length) or length <= 4 * _BLOCK:
        return _drawn(weights, count)
    blocks = aten.constant_pad_nd(weights, [0, -length % _BLOCK]).view(
        *rows, -1, _BLOCK
    )
    block = _drawn(blocks.sum(-1), count)
    first = torch.arange(math.prod(rows)).view(*rows, 1) * blocks.shape[-2]
    chosen = blocks.view(-1, _BLOCK).index_select(0, (first + block).flatten())
    return block * _BLOCK + _drawn(chosen, 1).view(block.shape)


@register(aten.rrelu_with_noise_functional.default)
def leaky(
    x: Tensor,
    noise: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Any = None,
) -> tuple[Tensor, Tensor]:
    if not training:
        return aten.leaky_relu(x, (lower + upper) / 2), noise
    slope = uniform(x, lower, upper).masked_fill(x > 0, 1)
    return x * slope, slope

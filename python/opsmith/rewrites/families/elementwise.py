"""Arithmetic on single elements."""

import math
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import in_float32, in_float64, magnitude

aten = torch.ops.aten

_INTEGER_BITS = 64


@register(aten.exp2.default)
@in_float32
def exp2(x: Tensor) -> Tensor:
    return torch.pow(x.new_full((), 2), x)


@register(aten.signbit.default)
def sign_bit(x: Tensor) -> Tensor:
    """Only its reciprocal shows that -0 is negative. The sign of NaN is not seen."""
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x.long() < 0


@register(aten.copysign.Tensor, aten.copysign.Scalar)
@in_float32
def copy_sign(x: Tensor, sign: Any) -> Tensor:
    if not torch.is_tensor(sign):
        return x.abs() * math.copysign(1, sign)
    return torch.where(sign_bit(sign), -x.abs(), x.abs())


@register(aten.fmax.default)
def larger_number(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a > b) | (b != b), a, b)


@register(aten.fmin.default)
def smaller_number(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a < b) | (b != b), a, b)


@register(aten.hypot.default)
@in_float32
def hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    return magnitude(a, b).masked_fill(a.isinf() | b.isinf(), math.inf)


@register(aten.angle.default)
@in_float32
def angle(x: Tensor) -> Tensor:
    return x.where(x != x, (x < 0).to(x.dtype) * math.pi)


@register(aten.round.decimals)
@in_float32
def to_decimals(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


@register(aten.ldexp.Tensor)
@in_float64
def scaled(x: Tensor, exponent: Tensor) -> Any:
    return x * exp2(exponent)


def _exponent(x: Tensor) -> Any:
    """Return e with 2^(e - 1) <= |x| < 2^e, and 0 for what has none."""
    guess = x.abs().log2().floor()
    exponent = guess + (x.abs() >= exp2(guess))
    return exponent.masked_fill(guess.isinf() | guess.isnan(), 0)


@register(aten.frexp.Tensor)
def mantissa_and_exponent(x: Tensor) -> tuple[Tensor, Tensor]:
    exponent = _exponent(x.double())
    return (x.double() / exp2(exponent - 1) / 2).to(x.dtype), exponent.int()


@register(aten.nextafter.default)
def next_after(x: Tensor, toward: Tensor) -> Any:
    dtype = torch.result_type(x, toward)
    if dtype == torch.float64:
        return NotImplemented
    limits, x, toward = (
        torch.finfo(dtype),
        x.to(dtype).double(),
        toward.to(dtype).double(),
    )
    # A little way toward the target, the exponent is that of the gap to cross.
    direction = torch.where(toward > x, 1.0, -1.0).double()
    inside = x.clamp(-limits.max, limits.max)
    near = (inside + direction * inside.abs() * 1e-12).abs().clamp(min=limits.tiny)
    moved = (inside + direction * exp2(_exponent(near) - 1) * limits.eps).where(
        x == inside, inside
    )
    return (
        moved.where(x != toward, toward)
        .where(x == x, x)
        .where(toward == toward, toward)
        .to(dtype)
    )


def _power_of_two(like: Tensor, count: Any) -> tuple[Tensor, Tensor, torch.dtype]:
    """Return 2^count, whether a shift by that leaves nothing, and the result's dtype."""
    dtype = torch.result_type(like, count)
    count = count.long() if torch.is_tensor(count) else torch.full((), count)
    is_beyond = (count < 0) | (count >= torch.iinfo(dtype).bits)
    half = exp2((count - 1).clamp(0, _INTEGER_BITS - 2).double()).long()
    return half.where(count == 0, half + half), is_beyond, dtype


@register(
    aten.bitwise_left_shift.Tensor,
    aten.bitwise_left_shift.Tensor_Scalar,
    aten.__lshift__,
)
def left_shift(x: Tensor, count: Any) -> Tensor:
    power, is_beyond, dtype = _power_of_two(x, count)
    return (x.long() * power.masked_fill(is_beyond, 0)).to(dtype)


@register(
    aten.bitwise_right_shift.Tensor,
    aten.bitwise_right_shift.Tensor_Scalar,
    aten.__rshift__,
)
def right_shift(x: Tensor, count: Any) -> Tensor:
    power, is_beyond, dtype = _power_of_two(x, count)
    shifted = x.long().div(power, rounding_mode="floor")
    return torch.where(is_beyond | (power < 0), -(x < 0).long(), shifted).to(dtype)

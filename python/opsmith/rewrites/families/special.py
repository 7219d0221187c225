"""Special functions. They are computed in float64, and are as exact as float32 is."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor, special

from ..registry import register
from ..tensors import in_float64

aten = torch.ops.aten

Function = Callable[[Tensor], Tensor]

# B(2), B(4) and so on, for the series of Stirling and of Euler and Maclaurin.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
# Those series are exact enough from here on.
_FAR = 8
_EXACTNESS = 3e-8
# Of the variable in which erfinv is fitted. Below it, 1 - x² underflows.
_LEAST_T = 700**-0.5


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    """Horner's rule, from the last coefficient. Lowering would round `+ c` to float32."""
    total = torch.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = aten.add.Scalar(total * x, coefficient)
    return total


def _fitted(function: Function, low: float, high: float) -> Function:
    """Interpolate one of PyTorch's own functions by a polynomial of the least degree."""

    def exact(at: Any) -> Any:
        return function(torch.from_numpy(at)).numpy()

    between = numpy.linspace(low, high, 203)[1:-1]
    for degree in range(4, 32):
        fit = Chebyshev.interpolate(exact, degree, (low, high))
        error = numpy.abs(fit(between) - exact(between)).max()
        if error < _EXACTNESS * numpy.abs(fit.coef).max():
            break
    coefficients = numpy.polynomial.chebyshev.cheb2poly(fit.coef).tolist()
    scale, shift = map(float, fit.mapparms()[::-1])
    return lambda x: _polynomial(x * scale + shift, coefficients)


_ERFCX = _fitted(lambda t: special.erfcx(3 / t - 3) / t, 0, 1)


def _scaled_tail(size: Tensor) -> Tensor:
    t = 3 / (3 + size)
    return t * _ERFCX(t)


@register(aten.erfc.default)
@in_float64
def erfc(x: Tensor) -> Tensor:
    tail = (-x * x).exp() * _scaled_tail(x.abs())
    return torch.where(x < 0, 2 - tail, tail)


@register(aten.special_erfcx.default)
@in_float64
def erfcx(x: Tensor) -> Tensor:
    tail = _scaled_tail(x.abs())
    return torch.where(x < 0, 2 * (x * x).exp() - tail, tail)


def _quantile_ratio(t: Tensor) -> Any:
    """t erfinv(x) / x, where t = 1 / sqrt(1 + w) and w = -log(1 - x²)."""
    w = t**-2 - 1
    x = (-(-w).expm1()).sqrt()
    return -special.ndtri((-w).exp() / (2 + 2 * x)) / math.sqrt(2) / x * t


_QUANTILE = _fitted(_quantile_ratio, _LEAST_T, 1)


def _inverse_erf(x: Tensor, complement: Tensor) -> Tensor:
    """:param complement: 1 - x², which the caller knows more exactly."""
    t = (1 - complement.log()).rsqrt()
    return x / t * _QUANTILE(t.clamp(min=_LEAST_T))


@register(aten.erfinv.default)
@in_float64
def erfinv(x: Tensor) -> Tensor:
    return _inverse_erf(x, (1 - x) * (1 + x))


@register(aten.special_ndtri.default)
@in_float64
def normal_quantile(p: Tensor) -> Tensor:
    return math.sqrt(2) * _inverse_erf(2 * p - 1, 4 * p * (1 - p))


def _steps(x: Tensor) -> Tensor:
    return x[..., None] + torch.arange(_FAR, dtype=x.dtype)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


@register(aten.lgamma.default)
@in_float64
def log_gamma(x: Tensor) -> Tensor:
    """Stirling's series further to the right, and the reflection formula."""
    near = torch.where(x < 0, 1 - x, x)
    far = near + _FAR
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial(1 / (far * far), terms) / far + math.log(2 * math.pi) / 2
    right = (far - 0.5) * far.log() - far + series - _steps(near).log().sum(-1)
    left = math.log(math.pi) - (math.pi * (x - x.round())).sin().abs().log() - right
    return torch.where(x < 0, left, right).masked_fill(x.isinf(), math.inf)


@register(aten.digamma.default)
@in_float64
def digamma(x: Tensor) -> Tensor:
    near = torch.where(x < 0, 1 - x, x)
    far = near + _FAR
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    series = 0.5 / far + _polynomial(1 / (far * far), terms)
    right = far.log() - series - _steps(near).reciprocal().sum(-1)
    left = right - math.pi / (math.pi * (x - x.round())).tan()
    right = right.where(x != 0, -x.reciprocal())
    return torch.where(x < 0, left.masked_fill(_is_pole(x), math.nan), right)


def _hurwitz(s: Tensor, q: Tensor) -> Tensor:
    far = q + _FAR
    total, term = far / (s - 1) + 0.5, s / far
    for k, b in enumerate(_BERNOULLI, 1):
        total = total + term * (b / math.factorial(2 * k))
        term = term * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    tail = (total * far.pow(-s)).masked_fill(far.isinf() | s.isinf(), 0)
    return tail + _steps(q).pow(-s[..., None]).sum(-1)


@register(aten.special_zeta.default)
@in_float64
def zeta(s: Tensor, q: Tensor) -> Tensor:
    """For a negative q, the terms before 0 are a difference of two other zetas."""
    s, q = torch.broadcast_tensors(s, q)
    part = q - q.floor()
    right, whole, beyond = _hurwitz(
        s, torch.stack([q.where(q > 0, part), 1 - part, 1 - q])
    )
    left = right + (whole - beyond) * torch.pow(s.new_full((), -1), s)
    result = torch.where(q > 0, right, left).masked_fill(_is_pole(q), math.inf)
    return result.masked_fill(s == 1, math.inf).masked_fill(s < 1, math.nan)


@register(aten.polygamma.default)
@in_float64
def polygamma(order: int, x: Tensor) -> Any:
    if not order:
        return digamma(x)
    return zeta(x.new_full((), order + 1), x) * (
        (-1.0) ** (order + 1) * math.factorial(order)
    )


_I0E = _fitted(lambda t: special.i0e(6 / t - 6) / t.sqrt(), 0, 1)
_I1E = _fitted(lambda t: special.i1e(6 / t - 6) / t.sqrt() / (1 - t), 0, 1)


@register(aten.special_i0e.default)
@in_float64
def i0e(x: Tensor) -> Tensor:
    t = 6 / (6 + x.abs())
    return t.sqrt() * _I0E(t)


@register(aten.special_i1e.default)
@in_float64
def i1e(x: Tensor) -> Tensor:
    t = 6 / (6 + x.abs())
    return t.sqrt() * _I1E(t) * (1 - t) * x.sign()


@register(aten.i0.default, aten.special_modified_bessel_i0.default)
@in_float64
def i0(x: Tensor) -> Any:
    return x.abs().exp() * i0e(x)


@register(aten.special_i1.default, aten.special_modified_bessel_i1.default)
@in_float64
def i1(x: Tensor) -> Any:
    return x.abs().exp() * i1e(x)


@register(aten.special_spherical_bessel_j0.default)
@in_float64
def spherical_j0(x: Tensor) -> Tensor:
    return (x.sin() / x).masked_fill(x == 0, 1).masked_fill(x.isinf(), 0)


def _second_kind(x: Tensor, degree: Tensor) -> Tensor:
    """Chebyshev's U, which is 0 for a degree of -1."""
    size, count = x.abs(), degree + 1
    angle, growth = size.acos(), size.acosh()
    within = (count * angle).sin() / angle.sin()
    value = torch.where(size < 1, within, (count * growth).sinh() / growth.sinh())
    is_negative = (x < 0) & (degree.fmod(2) != 0)
    return value.where(size != 1, count) * (1 - 2 * is_negative.to(x.dtype))


def _chebyshev(kind: str, shifted: str) -> None:
    @register(getattr(aten, f"special_{shifted}chebyshev_polynomial_{kind}"))
    @in_float64
    def chebyshev(x: Any, degree: Any) -> Tensor:
        """Each kind is U of its degree, plus a multiple of the U before it."""
        x, degree = (
            v if torch.is_tensor(v) else torch.full((), v, dtype=torch.float64)
            for v in (x, degree)
        )
        x, degree = 2 * x - 1 if shifted else x, degree.trunc()
        value = _second_kind(x, degree)
        if kind != "u":
            value = value + {"t": -x, "v": -1, "w": 1}[kind] * _second_kind(
                x, degree - 1
            )
        return value.masked_fill(degree < 0, 0).masked_fill(degree == 0, 1)


for _kind in "tuvw":
    _chebyshev(_kind, "")
    _chebyshev(_kind, "shifted_")

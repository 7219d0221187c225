"""Complex numbers, as one tensor of real parts and one of imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..registry import overloads_of, register
from ..tensors import is_complex, joined, magnitude, parts

aten = torch.ops.aten

#: They only move or add elements, so each acts on the two parts separately.
_LINEAR = """
    alias cat clone col2im copy cumsum diagonal expand flip gather index
    index_put index_select mean neg permute repeat scatter_add select select_scatter
    slice slice_scatter split_with_sizes squeeze sum unfold unsqueeze view
"""


def for_complex(*operators: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register a function for the calls that have a complex argument or result."""

    def registered(function: Callable[..., Any]) -> Callable[..., Any]:
        @register(*operators)
        @functools.wraps(function)
        def rewrite(*args: Any, **kwargs: Any) -> Any:
            wanted = kwargs.get("dtype")
            if is_complex(args, kwargs) or (wanted and wanted.is_complex):
                return function(*args, **kwargs)
            return NotImplemented

        return function

    return registered


def _split(value: Any) -> tuple[Any, Any]:
    """The imaginary part of a real is None, which saves multiplying by zeros."""
    if isinstance(value, complex):
        return value.real, value.imag
    return parts(value) if is_complex(value) else (value, None)


def _both(value: Any) -> tuple[Any, Any]:
    real, imag = _split(value)
    if imag is None:
        imag = torch.zeros_like(real) if torch.is_tensor(real) else 0.0
    return real, imag


@register(aten.complex.default)
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return torch.complex(*torch.broadcast_tensors(real, imag))


@register(aten.view_as_complex.default, aten.view_as_complex_copy.default)
def from_pairs(pairs: Tensor) -> Tensor:
    number = torch.view_as_complex(pairs.contiguous())
    number.is_interleaved = True  # type: ignore[attr-defined]
    return number


@register(aten.polar.default)
def polar(radius: Tensor, angle: Tensor) -> Tensor:
    return joined(radius * angle.cos(), radius * angle.sin())


def _on_each_part(operator: Any) -> None:
    def part(value: Any, at: int) -> Any:
        if isinstance(value, torch.dtype):
            return value.to_real()
        is_data = torch.is_tensor(value) and value.is_floating_point()
        return _both(value)[at] if is_data or is_complex(value) else value

    @for_complex(operator)
    def part_by_part(*args: Any, **kwargs: Any) -> Any:
        calls = (
            tree_map(functools.partial(part, at=at), (args, kwargs)) for at in (0, 1)
        )
        return tree_map(joined, *(operator(*given, **named) for given, named in calls))


for _name in _LINEAR.split():
    for _operator in overloads_of(getattr(aten, _name)):
        _on_each_part(_operator)
_on_each_part(aten.scatter.src)
_on_each_part(aten.where.self)


@for_complex(aten.as_strided.default)
def strided(number: Tensor, *layout: Any) -> Any:
    if not number.is_contiguous() or number.storage_offset():
        return NotImplemented
    return joined(*(part.contiguous().as_strided(*layout) for part in parts(number)))


@for_complex(aten._to_copy.default)
def converted(value: Tensor, *, dtype: Any = None, **_: Any) -> Tensor:
    dtype = dtype or value.dtype
    if dtype == torch.bool:
        return value != 0
    if not dtype.is_complex:
        return parts(value)[0].to(dtype, copy=True)
    return joined(*(part.to(dtype.to_real()) for part in _both(value)))


@for_complex(aten.full.default)
def full(size: Any, value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    real = (dtype or torch.complex64).to_real()
    return joined(*(torch.full(size, part, dtype=real) for part in _both(value)))


@for_complex(aten.full_like.default)
def full_like(like: Tensor, value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return torch.full(like.shape, value, dtype=dtype or like.dtype)


@for_complex(aten.scalar_tensor.default)
def scalar(value: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return torch.full((), value, dtype=dtype)


@for_complex(aten.empty.memory_format)
def empty(size: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return torch.full(size, 0, dtype=dtype)


@for_complex(aten.constant_pad_nd.default)
def padded(number: Tensor, pad: Any, value: Any = 0) -> Tensor:
    pairs = zip(parts(number), _both(value), strict=True)
    return joined(*(aten.constant_pad_nd(part, pad, fill) for part, fill in pairs))


@for_complex(aten._conj.default, aten._conj_physical.default)
def conjugate(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return joined(real, -imag)


@register(aten._neg_view.default)
def negated(value: Tensor) -> Tensor:
    return -value


@for_complex(aten.add.Tensor, aten.add.Scalar)
def add(first: Any, second: Any, alpha: Any = 1) -> Tensor:
    (a, b), (c, d) = _split(first), _split(second if alpha == 1 else second * alpha)
    real = a + c
    imag = d if b is None else b if d is None else b + d
    if not torch.is_tensor(imag):
        imag = torch.full_like(real, imag)
    return joined(real, imag.to(real.dtype))


@for_complex(aten.sub.Tensor, aten.sub.Scalar)
def subtract(first: Any, second: Any, alpha: Any = 1) -> Any:
    return add(first, -second, alpha)


def _product(multiply: Callable[[Any, Any], Tensor], first: Any, second: Any) -> Tensor:
    (a, b), (c, d) = _split(first), _split(second)
    if b is None:
        return joined(multiply(a, c), multiply(a, d))
    if d is None:
        return joined(multiply(a, c), multiply(b, c))
    return joined(multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c))


@for_complex(aten.mul.Tensor, aten.mul.Scalar)
def multiply(first: Any, second: Any) -> Tensor:
    return _product(torch.mul, first, second)


@for_complex(aten.mm.default, aten.bmm.default)
def matrix_product(first: Tensor, second: Tensor) -> Tensor:
    return _product(torch.matmul, first, second)


@for_complex(aten.addmm.default)
def biased_product(
    bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return add(product, bias, beta) if beta else product


@for_complex(aten.div.Tensor, aten.div.Scalar)
def divide(first: Any, second: Any) -> Any:
    if not is_complex(second):
        return joined(*(part / second for part in parts(first)))
    if not torch.is_tensor(second):
        return multiply(first, 1 / second)
    size = second.abs()
    return divide(multiply(first, divide(conjugate(second), size)), size)


@for_complex(aten.reciprocal.default)
def reciprocal(number: Tensor) -> Any:
    size = number.abs()
    return divide(divide(conjugate(number), size), size)


@for_complex(aten.abs.default)
def absolute(number: Tensor) -> Tensor:
    return magnitude(*parts(number))


@for_complex(aten.angle.default)
def angle(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return torch.atan2(imag, real)


@for_complex(aten.sgn.default)
def direction(number: Tensor) -> Any:
    size = number.abs()
    return divide(number, size.masked_fill(size == 0, 1))


@for_complex(aten.linalg_vector_norm.default)
def norm(number: Tensor, *args: Any, dtype: Any = None) -> Tensor:
    real = dtype and dtype.to_real()
    return torch.linalg.vector_norm(number.abs(), *args, dtype=real)  # type: ignore[no-any-return]


@for_complex(aten.exp.default)
def exponential(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return polar(real.exp(), imag)


@for_complex(aten.log.default)
def logarithm(number: Tensor) -> Tensor:
    return joined(number.abs().log(), number.angle())


@for_complex(aten.sqrt.default)
def root(number: Tensor) -> Tensor:
    return polar(number.abs().sqrt(), number.angle() / 2)


@for_complex(aten.pow.Tensor_Scalar)
def power(base: Tensor, exponent: Any) -> Tensor:
    if exponent == 2:
        return base * base
    if isinstance(exponent, complex):
        return (base.to(torch.result_type(base, exponent)).log() * exponent).exp()
    return polar(base.abs() ** exponent, base.angle() * exponent)


@for_complex(aten.pow.Tensor_Tensor)
def tensor_power(base: Tensor, exponent: Tensor) -> Tensor:
    result = (base.to(torch.result_type(base, exponent)).log() * exponent).exp()
    is_zero = (base == 0) & (exponent.real > 0)
    return torch.where(is_zero, torch.zeros_like(result), result)


@for_complex(aten.sin.default)
def sine(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return joined(real.sin() * imag.cosh(), real.cos() * imag.sinh())


@for_complex(aten.cos.default)
def cosine(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return joined(real.cos() * imag.cosh(), -real.sin() * imag.sinh())


@for_complex(aten.eq.Tensor, aten.eq.Scalar)
def equal(first: Any, second: Any) -> Any:
    (a, b), (c, d) = _both(first), _both(second)
    return (a == c) & (b == d)


@for_complex(aten.ne.Tensor, aten.ne.Scalar)
def unequal(first: Any, second: Any) -> Any:
    return ~equal(first, second)


@for_complex(aten.isnan.default)
def is_nan(number: Tensor) -> Tensor:
    real, imag = parts(number)
    return real.isnan() | imag.isnan()

"""Ways round ExecuTorch's own kernels, for just the calls that they get wrong or refuse.

Each has an example of the fault, and is off with a release that gets that right.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, ones
from torch.utils._pytree import tree_map_only

from ..registry import register
from ..tensors import HALVES, coordinates, less_multiple

aten = torch.ops.aten

_HUGE = 2**62 + 12345


def _ramp(*shape: int) -> Tensor:
    return torch.arange(torch.Size(shape).numel()).view(shape).sin()


def _is_integer(*values: Any) -> bool:
    return not torch.result_type(*values).is_floating_point


@register(
    aten.remainder.Tensor,
    aten.remainder.Scalar,
    aten.remainder.Scalar_Tensor,
    fault=lambda: (lambda x: x % 3, torch.tensor([-4, -1, 5])),
)
def floored_remainder(a: Any, b: Any) -> Any:
    """For integers, the kernel gives the dividend's sign and not the divisor's."""
    if not torch.is_tensor(a):
        a = torch.full((), a, dtype=torch.result_type(a, b))
        return torch.remainder(a, b)
    if not _is_integer(a, b):
        return NotImplemented
    return less_multiple(a, a.div(b, rounding_mode="floor"), b)


@register(
    aten.div.Tensor_mode,
    fault=lambda: (
        lambda x: x.div(7, rounding_mode="trunc") & 1023,
        torch.tensor([_HUGE]),
    ),
)
def exact_quotient(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    """Unless it rounds down, the kernel takes int64 through float64, and loses digits."""
    if rounding_mode != "trunc" or torch.result_type(a, b) != torch.int64:
        return NotImplemented
    floor = torch.div(a, b, rounding_mode="floor")
    return floor + ((floor < 0) & (floor * b != a))


@register(
    aten.fmod.Tensor,
    aten.fmod.Scalar,
    fault=lambda: (lambda x: x.fmod(7), torch.tensor([_HUGE])),
)
def exact_rest(a: Tensor, b: Any) -> Any:
    """This kernel too takes int64 through float64."""
    if torch.result_type(a, b) != torch.int64:
        return NotImplemented
    return less_multiple(a, exact_quotient(a, b, rounding_mode="trunc"), b)


@register(
    aten.pow.Tensor_Tensor,
    fault=lambda: (torch.pow, torch.tensor([0, 3]), torch.tensor([-2, 39])),
)
def integer_power(base: Tensor, exponent: Tensor) -> Any:
    """The kernel goes through floats. This squares once for each bit of the exponent."""
    if not _is_integer(base, exponent):
        return NotImplemented
    dtype = torch.result_type(base, exponent)
    base, rest = base.long(), exponent.long().abs()
    result, is_unit = torch.ones_like(base), base.abs() == 1
    # From the 64th on, a power of 1, -1, 0 or an even number is as before; others overflow.
    is_lost = (exponent < 0) & ~is_unit | (rest >= 64) & (base & 1 == 0)
    for bit in range(6):
        result, base = result.where(rest & (1 << bit) == 0, result * base), base * base
    return result.masked_fill(is_lost, 0).to(dtype)


#: With a call that shows the fault.
_SUM_IN_16_BITS: dict[Any, Callable[[Tensor], Tensor]] = {
    aten.var.correction: torch.var,
    aten.avg_pool2d.default: lambda x: aten.avg_pool2d(x, [64, 64]),
    aten.cumsum.default: lambda x: x.sign().flatten().cumsum(0),
    aten.native_layer_norm.default: lambda x: torch.layer_norm(x, [64, 64]),
    aten._native_batch_norm_legit.no_stats: torch.nn.functional.instance_norm,
}


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.dtype in HALVES else x


def _with_wide_sum(operator: Any, call: Callable[[Tensor], Tensor]) -> None:
    @register(operator, fault=lambda: (call, (128 + 99 * _ramp(1, 1, 64, 64)).half()))
    def sum_in_float32(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """The kernel sums in 16 bits, so the sum stops growing or overflows."""
        dtype = kwargs.pop("dtype", None) or x.dtype
        if dtype not in HALVES:
            return NotImplemented
        wide = tree_map_only(Tensor, _widened, (x.to(dtype), *args))
        return tree_map_only(Tensor, lambda y: y.to(dtype), operator(*wide, **kwargs))


for _operator, _call in _SUM_IN_16_BITS.items():
    _with_wide_sum(_operator, _call)


@register(aten.nonzero.default, fault=lambda: (torch.argwhere, _ramp(3, 4) > 0))
def nonzero_by_rows(x: Tensor) -> Any:
    """The kernel writes rows, into a result that lowering has laid out by columns."""
    if x.dim() < 2:
        return NotImplemented
    found = x.flatten().nonzero().view(-1, 1)
    # With a row to spare, as cat gives the wrong shape when nothing is found.
    rows = coordinates(aten.constant_pad_nd(found, [0, 0, 0, 1]), x.shape)
    return rows.narrow(0, 0, found.shape[0])


def _with_long_index(operator: Any, source: Any = None) -> None:
    given = () if source is None else (source,)

    @register(
        operator,
        fault=lambda: (
            lambda x, at: operator(x, 0, at, *given),
            ones(2),
            ones(2).int(),
        ),
    )
    def long_index(
        x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any
    ) -> Any:
        """The kernel refuses an index of int32."""
        if index.dtype == torch.int64:
            return NotImplemented
        return operator(x, dim, index.long(), *args, **kwargs)


_with_long_index(aten.gather.default)
_with_long_index(aten.scatter.value, 1)
_with_long_index(aten.scatter.src, ones(2))
_with_long_index(aten.scatter_add.default, ones(2))


@register(
    aten.add.Scalar,
    fault=lambda: (lambda x: aten.add.Scalar(x, 0.5), ones(2).long()),
)
def add_to_integers(x: Tensor, other: Any, alpha: Any = 1) -> Any:
    """The kernel refuses to add a float to integers."""
    if not isinstance(other, float) or not _is_integer(x, 1):
        return NotImplemented
    return torch.add(x.float(), other, alpha=alpha)


@register(
    aten._log_softmax.default,
    fault=lambda: (lambda x: x.log_softmax(0), ones(2).double()),
)
def log_softmax_in_float64(x: Tensor, dim: int, _: bool) -> Any:
    """The optimized kernel refuses float64."""
    return x - x.logsumexp(dim, True) if x.dtype == torch.float64 else NotImplemented


@register(
    aten.narrow_copy.default,
    fault=lambda: (lambda x: x.narrow_copy(-1, -2, 1), ones(3)),
)
def narrow_from_the_end(x: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    """The kernel aborts at a negative dimension."""
    return x.narrow(dim, start, length).clone()


@register(
    aten.sum.dim_IntList,
    aten.cumsum.default,
    fault=lambda: (lambda x: x.cumsum(0), ones(())),
)
def sum_of_one(x: Tensor, dim: Any, keepdim: bool = False, *, dtype: Any = None) -> Any:
    """The kernels abort or refuse if a tensor with no dimension is summed along one."""
    if x.dim() or dim in (None, []):
        return NotImplemented
    return x.view(1).sum(0, dtype=dtype)


@register(aten.permute.default, fault=lambda: (lambda x: x.permute(()), ones(())))
def permutation_of_none(x: Tensor, dims: Any) -> Any:
    """XNNPACK takes it, and then cannot load it."""
    return NotImplemented if x.dim() else x.view(())


@register(
    aten._to_copy.default, fault=lambda: (lambda x: x.to(torch.int64, True), ones(2))
)
def blocking_copy(x: Tensor, *, non_blocking: bool = False, **kwargs: Any) -> Any:
    """The kernel refuses ``non_blocking``, which means nothing on a CPU."""
    return aten._to_copy(x, **kwargs) if non_blocking else NotImplemented

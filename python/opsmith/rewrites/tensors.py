"""What rewrites have in common. All of it holds for sizes that vary."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

HALVES = (torch.float16, torch.bfloat16)

# Up to this many elements, the number of calls costs more than slow loops do.
_FEW = 256


def most(size: Any) -> float:
    """Return the largest value that a size may have, without a guard on it."""
    if isinstance(size, int):
        return size
    upper = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(upper) if upper.is_Integer else math.inf


def is_large(tensor: Tensor, few: int = _FEW) -> bool:
    return most(tensor.numel()) > few


def is_fixed(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_same(size: Any, other: Any) -> bool:
    """Tell whether two sizes are always equal, without a guard on them."""
    return bool(statically_known_true(size == other))


def positions(tensor: Tensor, dim: int) -> Tensor:
    """Return 0, 1, 2 and so on, shaped to broadcast along a dimension."""
    later = tensor.dim() - 1 - dim % tensor.dim()
    return torch.arange(tensor.shape[dim]).view(-1, *[1] * later)


def computed_in(least: torch.dtype) -> Callable[[Any], Any]:
    """Give a function of reals arguments of one dtype, and narrow its results again.

    Integers give float32, as they do in PyTorch's own functions of reals.
    """

    def decorator(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def widened(*args: Any, **kwargs: Any) -> Any:
            own = float_type(*filter(torch.is_tensor, tree_leaves(args)))
            wide = torch.promote_types(own, least)
            result = function(
                *tree_map_only(Tensor, lambda t: t.to(wide), args), **kwargs
            )
            return tree_map_only(
                Tensor, lambda t: t.to(own) if t.dtype == wide else t, result
            )

        return widened

    return decorator


in_float32, in_float64 = computed_in(torch.float32), computed_in(torch.float64)


def float_type(*tensors: Tensor) -> torch.dtype:
    floats = [t for t in tensors if t.is_floating_point()]
    leading = [t for t in floats if t.dim()] or floats
    dtypes = (t.dtype for t in leading)
    return functools.reduce(torch.promote_types, dtypes) if floats else torch.float32


def is_complex(*values: Any) -> bool:
    return any(
        isinstance(value, complex) or (torch.is_tensor(value) and value.is_complex())
        for value in tree_leaves(values)
    )


def parts(number: Tensor) -> tuple[Tensor, Tensor]:
    """Return the real and the imaginary part of a complex tensor."""
    both = aten.view_as_real.default(number)
    return both.select(-1, 0), both.select(-1, 1)


def joined(real: Tensor, imag: Tensor) -> Tensor:
    return torch.complex(real, imag)


def magnitude(a: Tensor, b: Tensor) -> Tensor:
    """Return sqrt(a² + b²) without overflow, in operators that XNNPACK has."""
    tiny = torch.finfo(a.dtype).tiny
    scale = torch.maximum(a.abs(), b.abs()).clamp(tiny, 1 / tiny)
    a, b = a / scale, b / scale
    return scale * (a * a + b * b).sqrt()


def differs_from_previous(values: Tensor) -> Tensor:
    """Mark the first element of each run of equal ones, along the last dimension."""
    at = positions(values, -1)
    return (values != values.index_select(-1, (at - 1).clamp(min=0))) | (at == 0)


def sorted_by_topk(values: Tensor, descending: bool = False) -> tuple[Tensor, Tensor]:
    """Sort the last dimension stably. A second topk puts ties in their order."""
    length = values.shape[-1]
    keys = values.long() if values.dtype == torch.bool else values
    ordered, order = keys.topk(length, largest=descending)
    is_first = differs_from_previous(ordered)
    if values.is_floating_point():
        is_first = is_first & (
            ~ordered.isnan() | differs_from_previous(ordered.isnan())
        )
    ranked = (is_first.long().cumsum(-1) * length + order).topk(length, largest=False)
    return ordered.to(values.dtype), order.gather(-1, ranked.indices)


def stably_sorted(values: Tensor) -> tuple[Tensor, Tensor]:
    """Sort the last dimension, with the ready kernel where that pays."""
    return values.sort(stable=True) if is_large(values) else sorted_by_topk(values)


def along(
    function: Callable[[Tensor], Any], tensor: Tensor, dim: int, keepdim: bool = True
) -> Any:
    """Apply a function of the last dimension to any, and to a tensor that has none."""

    def placed(result: Tensor) -> Tensor:
        result = result if is_last else result.movedim(-1, dim)
        return result if keepdim else result.squeeze(dim)

    if not tensor.dim():
        return tree_map_only(Tensor, lambda r: r.view(()), function(tensor.view(1)))
    is_last = dim in (-1, tensor.dim() - 1)  # Moving nothing would still be a copy.
    lines = tensor if is_last else tensor.movedim(dim, -1)
    return tree_map_only(Tensor, placed, function(lines))


def bincount_limit(minlength: Any) -> int:
    """The values decide the length of the result, and ExecuTorch needs a maximum."""
    return int(max(most(minlength), 1 << 16))


def same_batch(*matrices: Tensor) -> list[Tensor]:
    batch = torch.broadcast_shapes(*(each.shape[:-2] for each in matrices))
    return [
        each
        if each.dim() == len(batch) + 2 and all(map(is_same, each.shape, batch))
        else each.expand(*batch, -1, -1)
        for each in matrices
    ]


def first_fault(faults: Tensor) -> Tensor:
    """Return LAPACK's ``info``: the first position at fault, counted from 1, or else 0."""
    return aten.constant_pad_nd(faults.int(), [1, 0]).argmax(-1).int()  # type: ignore[no-any-return]


def less_multiple(a: Tensor, b: Tensor, factor: Any) -> Tensor:
    """Return a - b * factor, for integers. One call is twice as fast as two."""
    is_plain = type(factor) is int and a.dtype == b.dtype == torch.int64
    return torch.sub(a, b, alpha=factor) if is_plain else a - b * factor


def coordinates(flat: Tensor, shape: Any) -> Tensor:
    """Turn a column of positions in a flattened tensor into a row of indices for each."""
    columns: list[Tensor] = []
    for size in reversed(shape):
        # The faster way is exact only below 2^53, which no position reaches.
        mode = "trunc" if is_fixed(size) else "floor"
        divide = aten.div.Scalar_mode if is_fixed(size) else torch.div
        outer = divide(flat, torch.sym_max(size, 1), rounding_mode=mode)
        columns.insert(0, less_multiple(flat, outer, size))
        flat = outer
    return torch.cat(columns, 1) if columns else flat[:, :0]

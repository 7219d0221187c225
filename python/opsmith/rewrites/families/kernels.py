"""Calls of the ready kernels, where other operators would be slow.

Each applies only if its operator is defined, which importing a project that has the
kernel does. Otherwise the call goes on to a rewrite that needs nothing on the device.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import (
    HALVES,
    along,
    bincount_limit,
    first_fault,
    is_fixed,
    is_large,
    is_same,
    joined,
    parts,
    same_batch,
)

aten, ready = torch.ops.aten, torch.ops.opsmith_ready

# Up to this many points, the transform that ExecuTorch has is not worth replacing.
_FEW_POINTS = 1 << 12
_FEW_PAIRS = 1 << 16
# One matrix of 4 by 4.
_FEW_ENTRIES = 16
_FLOATS = (torch.float32, *HALVES)


def by_kernel(
    name: str, *operators: Any, needed: bool = True
) -> Callable[[Callable[..., Any]], Any]:
    """Register a function that is given the kernel's operator before its arguments."""

    def registered(function: Callable[..., Any]) -> Callable[..., Any]:
        @register(*operators, needed=needed)
        @functools.wraps(function)
        def rewrite(*args: Any, **kwargs: Any) -> Any:
            if not hasattr(ready, name):
                return NotImplemented
            return function(getattr(ready, name).default, *args, **kwargs)

        return function

    return registered


def _suits_fft(signal: Tensor, dims: list[int], normalization: int) -> bool:
    is_single = signal.dtype.to_real() == torch.float32 and len(dims) == 1
    return is_single and not normalization and is_large(signal, _FEW_POINTS)


@by_kernel("rfft", aten._fft_r2c.default, needed=False)
def rfft(
    kernel: Any, signal: Tensor, dims: list[int], norm: int, onesided: bool
) -> Any:
    if not onesided or not _suits_fft(signal, dims, norm):
        return NotImplemented
    return along(lambda lines: joined(*kernel(lines)), signal, dims[0])


@by_kernel("irfft", aten._fft_c2r.default)
def irfft(
    kernel: Any, spectrum: Tensor, dims: list[int], norm: int, length: Any
) -> Any:
    if not _suits_fft(spectrum, dims, norm):
        return NotImplemented
    kept = spectrum.narrow(dims[0], 0, length // 2 + 1)
    return along(lambda lines: kernel(*parts(lines), length), kept, dims[0])


@by_kernel("fft", aten._fft_c2c.default)
def fft(kernel: Any, signal: Tensor, dims: list[int], norm: int, forward: bool) -> Any:
    if not _suits_fft(signal, dims, norm):
        return NotImplemented
    order = 1 if forward else -1
    return joined(*kernel(*parts(signal)[::order], dims[0])[::order])


@by_kernel("rotate", aten.mul.Tensor)
def rotary(kernel: Any, number: Tensor, turns: Any) -> Any:
    """Taking pairs apart and joining them again takes ten times as long as this product."""
    if not getattr(number, "is_interleaved", False) or not is_large(number, _FEW_PAIRS):
        return NotImplemented
    if number.dtype != torch.complex64 or getattr(turns, "dtype", None) != number.dtype:
        return NotImplemented
    shape = (*[1] * (number.dim() - turns.dim()), *turns.shape)
    fits = (
        is_same(a, 1) or is_same(a, b)
        for a, b in zip(shape, number.shape, strict=False)
    )
    if (
        len(shape) > number.dim()
        or not all(fits)
        or not is_same(shape[-1], number.shape[-1])
    ):
        return NotImplemented
    real, imag = (part.view(shape) for part in parts(turns))
    return torch.view_as_complex(kernel(torch.view_as_real(number), real, imag))


@by_kernel("grouped_linear", "aten::_grouped_mm", "transformers::grouped_mm_fallback")
def experts(
    kernel: Any,
    rows: Tensor,
    weights: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: Any = None,
) -> Any:
    is_usual = bias is None and (rows.dim(), weights.dim()) == (2, 3)
    if ends is None or not is_usual or rows.dtype not in _FLOATS:
        return NotImplemented
    return kernel(rows.float(), weights.mT, ends.int()).to(dtype or rows.dtype)


@by_kernel("grouped_linear", aten.index_put.default, needed=False)
def unsorted(
    _: Any, target: Tensor, indices: Any, rows: Tensor, accumulate: bool = False
) -> Any:
    """The experts' rows are put back so. Selecting copies rows, and putting single elements."""
    (at, *more), count = indices, target.shape[0]
    if accumulate or more or at is None or at.dtype != torch.int64 or at.dim() != 1:
        return NotImplemented
    if (
        rows.dim() != 2
        or target.dim() != 2
        or not all(map(is_same, rows.shape, target.shape))
    ):
        return NotImplemented
    own = torch.arange(count)
    sources = own.scatter(0, at.where(at >= 0, at + count), own + count)
    return torch.cat([target, rows]).index_select(0, sources)


def _by_lines(function: Any, values: Tensor, dim: int, keepdim: bool = True) -> Any:
    """Call a kernel that returns values and indices, in float32 or int64."""
    if values.dtype == torch.float64 or not is_large(values):
        return NotImplemented
    wide = values.float() if values.is_floating_point() else values.long()
    found, indices = along(function, wide, dim, keepdim)
    return found.to(values.dtype), indices


@by_kernel("cumprod", aten.cumprod.default)
def cumprod(kernel: Any, values: Tensor, dim: int, *, dtype: Any = None) -> Any:
    dtype = dtype or values.dtype
    if dtype not in _FLOATS or not is_large(values):
        return NotImplemented
    return along(kernel, values.to(dtype).float(), dim).to(dtype)


@by_kernel("cummax", aten.cummax.default)
def cummax(kernel: Any, values: Tensor, dim: int) -> Any:
    return _by_lines(lambda lines: kernel(lines, False), values, dim)


@by_kernel("cummax", aten.cummin.default)
def cummin(kernel: Any, values: Tensor, dim: int) -> Any:
    return _by_lines(lambda lines: kernel(lines, True), values, dim)


@by_kernel("order_statistic", aten.kthvalue.default)
def kth_value(
    kernel: Any, values: Tensor, k: Any, dim: int = -1, keepdim: bool = False
) -> Any:
    return _by_lines(lambda lines: kernel(lines, k - 1, False), values, dim, keepdim)


@by_kernel("order_statistic", aten.median.dim)
def median(kernel: Any, values: Tensor, dim: int, keepdim: bool = False) -> Any:
    return _by_lines(lambda lines: kernel(lines, None, False), values, dim, keepdim)


@by_kernel("order_statistic", aten.nanmedian.dim)
def nan_median(kernel: Any, values: Tensor, dim: int, keepdim: bool = False) -> Any:
    return _by_lines(lambda lines: kernel(lines, None, True), values, dim, keepdim)


@by_kernel("histc", aten.histc.default)
def histc(
    kernel: Any, values: Tensor, bins: int = 100, low: Any = 0, high: Any = 0
) -> Any:
    if values.dtype != torch.float32 or not is_large(values):
        return NotImplemented
    return kernel(values, bins, float(low), float(high))


@by_kernel("bincount", aten.bincount.default)
def bincount(
    kernel: Any, values: Tensor, weights: Any = None, minlength: Any = 0
) -> Any:
    if weights is not None or not is_large(values):
        return NotImplemented
    return kernel(values.long(), minlength, bincount_limit(minlength))


@by_kernel("index_reduce", "aten::scatter_reduce.two")
def whole_rows(
    kernel: Any,
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    """ExecuTorch would copy an expanded index to its full size, and read all of it."""
    others = [at for at in range(index.dim()) if at != dim % index.dim()]
    is_expanded = all(
        is_fixed(index.stride(at)) and not index.stride(at) for at in others
    )
    is_whole = all(
        is_fixed(index.shape[at])
        and index.shape[at] == target.shape[at] == source.shape[at]
        for at in others
    )
    if not (others and is_expanded and is_whole and target.dtype == torch.float32):
        return NotImplemented
    for at in others:
        index = index.narrow(at, 0, 1)
    rows, is_first = index.flatten().long(), others[0] == 1
    into, source = (t if is_first else t.movedim(dim, 0) for t in (target, source))
    if not is_same(source.shape[0], rows.shape[0]):
        source = source[: rows.shape[0]]
    result = kernel(into.flatten(1), rows, source.flatten(1), reduce, include_self)
    return (
        result.view(into.shape) if is_first else result.view(into.shape).movedim(0, dim)
    )


def _suits_algebra(matrices: Tensor) -> bool:
    return not matrices.is_complex() and is_large(matrices, _FEW_ENTRIES)


@by_kernel("lu", aten.linalg_lu_factor_ex.default)
def lu(kernel: Any, matrices: Tensor, *, pivot: bool = True, **_: Any) -> Any:
    if not pivot or not _suits_algebra(matrices):
        return NotImplemented
    factors, pivots = kernel(matrices)
    return factors, pivots, first_fault(factors.diagonal(0, -2, -1) == 0)


@by_kernel("solve_triangular", aten.linalg_solve_triangular.default)
def solve_triangular(
    kernel: Any,
    matrices: Tensor,
    sides: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Any:
    if not left or not _suits_algebra(matrices):
        return NotImplemented
    return kernel(*same_batch(matrices, sides), None, upper, unitriangular)


@by_kernel("solve_triangular", aten.linalg_lu_solve.default)
def lu_solve(
    kernel: Any,
    lu: Tensor,
    pivots: Tensor,
    sides: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
) -> Any:
    if adjoint or not left or not _suits_algebra(lu):
        return NotImplemented
    lu, sides = same_batch(lu, sides)
    lower = kernel(
        lu, sides, same_batch(pivots[..., None], lu)[0].flatten(-2), False, True
    )
    return kernel(lu, lower, None, True, False)


@by_kernel("cholesky", aten.linalg_cholesky_ex.default)
def cholesky(kernel: Any, matrices: Tensor, *, upper: bool = False, **_: Any) -> Any:
    if upper or not _suits_algebra(matrices):
        return NotImplemented
    lower = kernel(matrices)
    return lower, first_fault(lower.diagonal(0, -2, -1).isnan())


@by_kernel("qr", aten.linalg_qr.default)
def qr(kernel: Any, matrices: Tensor, mode: str = "reduced") -> Any:
    if not _suits_algebra(matrices):
        return NotImplemented
    q, r = kernel(matrices, mode == "complete")
    return matrices.new_zeros(0) if mode == "r" else q, r


@by_kernel("singular_vectors", aten._linalg_svd.default)
def svd(
    kernel: Any, matrices: Tensor, full: bool = False, compute_uv: bool = True, **_: Any
) -> Any:
    """A V has the left vectors times the values. QR completes them where a value is 0."""
    if matrices.is_complex():
        return NotImplemented
    is_wide = matrices.shape[-2] < matrices.shape[-1]
    tall = (matrices.mT if is_wide else matrices).double()
    right = kernel(tall)
    scaled = tall @ right
    values = (scaled * scaled).sum(-2).sqrt().to(matrices.dtype)
    if not compute_uv:
        return matrices.new_zeros(0), values, matrices.new_zeros(0)
    left, r = torch.linalg.qr(scaled, "complete" if full else "reduced")
    right = right.where(r.diagonal(0, -2, -1)[..., None, :] >= 0, -right)
    u, v = (right, left) if is_wide else (left, right)
    return u.to(matrices.dtype), values, v.mT.to(matrices.dtype)

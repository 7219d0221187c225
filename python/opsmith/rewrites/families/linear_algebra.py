"""The rest of linear algebra, from LU, Cholesky, triangular systems and the SVD.

A program cannot raise PyTorch's errors, so a singular matrix gives infinities or NaN.
"""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import most, same_batch

aten = torch.ops.aten

# Squaring this often reaches norms at which any exponential that grows has overflowed.
_SQUARINGS = 30


def _identity(like: Tensor) -> Tensor:
    size = like.shape[-2]
    return torch.eye(size, dtype=like.dtype).expand(*like.shape[:-1], size)


def _row_order(pivots: Tensor, count: Any) -> Tensor:
    """Compose the exchanges of rows in pairs, until one permutation is left."""
    steps = 1 << (int(most(pivots.shape[-1])) - 1).bit_length()
    own, rows = torch.arange(steps)[:, None], torch.arange(count)
    other = aten.constant_pad_nd(pivots.long() - 1, [0, steps - pivots.shape[-1]])
    other, own = other[..., None], own.masked_fill(own >= pivots.shape[-1], 0)
    orders = torch.where(rows == own, other, torch.where(rows == other, own, rows))
    while orders.shape[-2] > 1:
        orders = orders[..., ::2, :].gather(-1, orders[..., 1::2, :])
    return orders[..., 0, :, None]


def _triangular(a: Tensor, b: Tensor, upper: bool, unit: bool = False) -> Any:
    return torch.linalg.solve_triangular(a, b, upper=upper, unitriangular=unit)


@register(aten.linalg_solve_triangular.default)
def from_the_right(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    return (
        NotImplemented if left else _triangular(a.mT, b.mT, not upper, unitriangular).mT
    )


@register(aten.triangular_solve.default)
def old_triangular(
    b: Tensor,
    a: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unit: bool = False,
) -> tuple[Tensor, Tensor]:
    a, b = same_batch(a, b)
    return _triangular(a.mT if transpose else a, b, upper != transpose, unit), a.clone()


@register(aten.linalg_lu_solve.default)
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, *, left: bool = True, adjoint: bool = False
) -> Any:
    if not left:
        return lu_solve(lu, pivots, b.mT, adjoint=not adjoint).mT
    order, b = same_batch(_row_order(pivots, lu.shape[-1]), b)
    order = order.expand(b.shape)
    if adjoint:
        moved = _triangular(lu.mT, _triangular(lu.mT, b, False), True, True)
        return moved.scatter(-2, order, moved)
    return _triangular(lu, _triangular(lu, b.gather(-2, order), False, True), True)


@register(aten._linalg_solve_ex.default)
def solve(a: Tensor, b: Tensor, *, left: bool = True, **_: Any) -> Any:
    lu, pivots, info = torch.linalg.lu_factor_ex(a)
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    x = aten.linalg_lu_solve(lu, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, lu, pivots, info


@register(aten.linalg_inv_ex.default)
def inverse(a: Tensor, **_: Any) -> tuple[Tensor, Tensor]:
    lu, pivots, info = torch.linalg.lu_factor_ex(a)
    return aten.linalg_lu_solve(lu, pivots, _identity(a)), info


@register(aten.linalg_solve.default)
def unchecked_solve(a: Tensor, b: Tensor, *, left: bool = True) -> Any:
    return torch.linalg.solve_ex(a, b, left=left)[0]


@register(aten.linalg_inv.default)
def unchecked_inverse(a: Tensor) -> Any:
    return torch.linalg.inv_ex(a)[0]


@register(aten.linalg_tensorinv.default)
def unchecked_tensor_inverse(a: Tensor, ind: int = 2) -> Any:
    inverse = unchecked_inverse(a.flatten(ind).flatten(0, ind - 1))
    return inverse.reshape(*a.shape[ind:], *a.shape[:ind])


@register(aten.linalg_lu_factor.default)
def unchecked_lu(a: Tensor, *, pivot: bool = True) -> Any:
    return torch.linalg.lu_factor_ex(a, pivot=pivot)[:2]


@register(aten.lu_unpack.default)
def unpack(lu: Tensor, pivots: Tensor, data: bool = True, order: bool = True) -> Any:
    rows, inner, nothing = lu.shape[-2], torch.sym_min(*lu.shape[-2:]), lu.new_zeros(0)
    p = (
        (_row_order(pivots, rows).mT == torch.arange(rows)[:, None]).to(lu.dtype)
        if order
        else nothing
    )
    lower = lu[..., :inner].tril(-1) + torch.eye(rows, inner, dtype=lu.dtype)
    return (p, lower, lu[..., :inner, :].triu()) if data else (p, nothing, nothing)


@register(aten.linalg_lu.default)
def unpacked_lu(a: Tensor, *, pivot: bool = True) -> Any:
    return unpack(*torch.linalg.lu_factor_ex(a, pivot=pivot)[:2])


def _signed_diagonal(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(a)
    diagonal = lu.diagonal(0, -2, -1)
    return (
        diagonal.where(pivots == torch.arange(a.shape[-1]) + 1, -diagonal),
        lu,
        pivots,
    )


@register(aten._linalg_det.default)
def determinant(a: Tensor) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.prod(-1), *factors


@register(aten._linalg_slogdet.default)
def log_determinant(a: Tensor) -> Any:
    diagonal, *factors = _signed_diagonal(a)
    return diagonal.sign().prod(-1), diagonal.abs().log().sum(-1), *factors


@register(aten.linalg_cholesky_ex.default)
def upper_cholesky(a: Tensor, *, upper: bool = False, **_: Any) -> Any:
    if not upper:
        return NotImplemented
    lower, info = torch.linalg.cholesky_ex(a.mT)
    return lower.mT, info


# PyTorch 2.15 has no aten::cholesky.
@register("aten::cholesky", aten.linalg_cholesky.default)
def unchecked_cholesky(a: Tensor, upper: bool = False) -> Any:
    lower = torch.linalg.cholesky_ex(a.mT if upper else a)[0]
    return lower.mT if upper else lower


@register(aten.cholesky_solve.default)
def cholesky_solve(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    lower = factor.mT if upper else factor
    return _triangular(lower.mT, _triangular(lower, b, False), True)


@register(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Tensor, upper: bool = False) -> Any:
    return cholesky_solve(_identity(factor), factor, upper)


@register(aten._linalg_eigh.default)
def symmetric_eigen(a: Tensor, triangle: str = "L", with_vectors: bool = True) -> Any:
    """Less its own norm, a matrix has no positive eigenvalue, so its SVD has them in order."""
    half = (a if triangle.upper() == "L" else a.mT).double()
    whole = half.tril() + half.tril(-1).mT
    norm = (whole * whole).sum((-2, -1), keepdim=True).sqrt()
    shifted = whole - norm * _identity(whole)
    _, values, vectors = aten._linalg_svd(shifted, False, with_vectors)
    vectors = vectors.mT if with_vectors else vectors
    return (norm[..., 0] - values).to(a.dtype), vectors.to(a.dtype)


@register(aten.linalg_pinv.atol_rtol_tensor)
def pseudo_inverse(
    a: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Any:
    a = a.tril() + a.tril(-1).mT if hermitian else a
    u, values, vh = aten._linalg_svd(a.double(), False, True)
    least = values.new_zeros(()) if atol is None else atol.double()
    if rtol is None:
        usual = torch.finfo(a.dtype).eps * values.new_full(
            (), torch.sym_max(*a.shape[-2:])
        )
        rtol = usual.masked_fill(least > 0, 0)
    is_noise = values <= least.maximum(rtol * values[..., 0])[..., None]
    weights = (1 / values).masked_fill(is_noise, 0)
    return (vh.mT * weights[..., None, :] @ u.mT).to(a.dtype)


@register(aten.linalg_matrix_exp.default)
def exponential(a: Tensor) -> Tensor:
    """Scale and square. It keeps exp(A) - I, in which a small A loses no digits."""
    x = a.double() * 0.5**_SQUARINGS
    change = x + (x + x @ x / 3) @ x / 2
    for _ in range(_SQUARINGS):
        change = change @ change + change * 2
    return (change + _identity(change)).to(a.dtype)

"""LU, Cholesky, QR and triangular systems, unrolled for a small, fixed size."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import first_fault, is_fixed, same_batch

aten = torch.ops.aten

# Each step adds about ten calls to the program.
_MOST_STEPS = 16


def _can_unroll(matrices: Tensor) -> bool:
    sizes = matrices.shape[-2:]
    return is_fixed(*sizes) and min(sizes) <= _MOST_STEPS and not matrices.is_complex()


def _row(matrices: Tensor, at: int) -> Tensor:
    return matrices[..., at : at + 1, :]


def _column(matrices: Tensor, at: int) -> Tensor:
    return matrices[..., at : at + 1]


@register(aten.linalg_lu_factor_ex.default)
def lu(a: Tensor, *, pivot: bool = True, **_: Any) -> Any:
    if not pivot or not _can_unroll(a):
        return NotImplemented
    rows, columns = torch.arange(a.shape[-2])[:, None], torch.arange(a.shape[-1])
    pivots = []
    for k in range(min(a.shape[-2:])):
        best = _column(a, k)[..., k:, :].abs().argmax(-2, keepdim=True) + k
        pivots.append(best[..., 0] + 1)
        order = torch.where(rows == k, best, rows.masked_fill(rows == best, k))
        a = a.gather(-2, order.expand(a.shape))
        top = _row(a, k)
        factors = _column(a, k) / _column(top, k).masked_fill(_column(top, k) == 0, 1)
        below = torch.where(columns == k, factors, a - factors * top)
        a = torch.where((rows > k) & (columns >= k), below, a)
    return a, torch.cat(pivots, -1).int(), first_fault(a.diagonal(0, -2, -1) == 0)


@register(aten.linalg_solve_triangular.default)
def solve_triangular(
    a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Any:
    if not left or not _can_unroll(a):
        return NotImplemented
    (a, b), size, solved = same_batch(a, b), a.shape[-1], []
    for k in range(size)[:: -1 if upper else 1]:
        row = _row(b, k) if unitriangular else _row(b, k) / _column(_row(a, k), k)
        solved.append(row)
        b = b - _column(a, k) * row  # This spoils only rows that are solved.
    return torch.cat(solved[:: -1 if upper else 1], -2)


@register(aten.linalg_cholesky_ex.default)
def cholesky(a: Tensor, *, upper: bool = False, **_: Any) -> Any:
    if upper or not _can_unroll(a):
        return NotImplemented
    columns, rows = [], torch.arange(a.shape[-1])[:, None]
    for k in range(a.shape[-1]):
        column = _column(a, k) / _row(_column(a, k), k).pow(0.5)
        columns.append(column.masked_fill(rows < k, 0))
        a = a - column * column.mT
    lower = torch.cat(columns, -1)
    return lower, first_fault(lower.diagonal(0, -2, -1).isnan())


def _reflected(a: Tensor, vector: Tensor, tau: Tensor) -> Tensor:
    return a - tau * vector * (vector.mT @ a)


@register(aten.geqrf.default)
def reflections(a: Tensor) -> Any:
    """Householder's reflections, with LAPACK's signs and in its layout."""
    if not _can_unroll(a):
        return NotImplemented
    rows, columns, taus = (
        torch.arange(a.shape[-2])[:, None],
        torch.arange(a.shape[-1]),
        [],
    )
    dtype, a = a.dtype, a.double()
    for k in range(min(a.shape[-2:])):
        alpha, below = _row(_column(a, k), k), _column(a, k).masked_fill(rows <= k, 0)
        rest = below.mT @ below
        norm = (alpha * alpha + rest).sqrt()
        beta = torch.where(alpha < 0, norm, -norm)
        tau = (1 - alpha / beta).masked_fill(rest == 0, 0)
        vector = below / (alpha - beta).masked_fill(rest == 0, 1)
        moved = _reflected(a, vector.masked_fill(rows == k, 1), tau)
        a = torch.where(
            columns < k, a, vector.where((columns == k) & (rows > k), moved)
        )
        taus.append(tau[..., 0])
    return a.to(dtype), torch.cat(taus, -1).to(dtype)


def _times_q(
    a: Tensor, taus: Tensor, other: Tensor, transposed: bool = False
) -> Tensor:
    rows = torch.arange(a.shape[-2])[:, None]
    for k in range(taus.shape[-1])[:: 1 if transposed else -1]:
        vector = _column(a, k).masked_fill(rows < k, 0).masked_fill(rows == k, 1)
        other = _reflected(other, vector, taus[..., k, None, None])
    return other


def _q(a: Tensor, taus: Tensor, columns: int) -> Tensor:
    identity = torch.eye(a.shape[-2], columns, dtype=a.dtype)
    return _times_q(a, taus, identity.expand(*a.shape[:-1], columns)).clone()


@register(aten.linalg_householder_product.default)
def product(a: Tensor, taus: Tensor) -> Any:
    return _q(a, taus, a.shape[-1]) if _can_unroll(a) else NotImplemented


@register(aten.ormqr.default)
def times_q(
    a: Tensor, taus: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Any:
    if not _can_unroll(a):
        return NotImplemented
    if left:
        return _times_q(a, taus, other, transpose).clone()
    return _times_q(a, taus, other.mT, not transpose).mT.clone()


@register(aten.linalg_qr.default)
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if not _can_unroll(a):
        return NotImplemented
    packed, taus = reflections(a) if min(a.shape[-2:]) else (a, a.new_zeros(0))
    inner = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    q = a.new_zeros(0) if mode == "r" else _q(packed, taus, inner)
    return q, packed[..., :inner, :].triu()

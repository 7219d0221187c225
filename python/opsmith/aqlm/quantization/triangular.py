"""Solve with a Cholesky factor, by halves, so that nearly all the work is large products."""

import torch
from torch import Tensor

_SMALL = 512


def cholesky_solve(lower: Tensor, right: Tensor) -> Tensor:
    """Return ``(L Lᵀ)⁻¹ right``."""
    out = right.clone(memory_format=torch.contiguous_format)
    _solve_(lower, out, upper=False)
    _solve_(lower.T, out, upper=True)
    return out


def inverse_diagonal(lower: Tensor) -> Tensor:
    """Return the diagonal of ``(L Lᵀ)⁻¹``, without the rest of it."""
    parts = []
    for first in range(0, len(lower), _SMALL):
        # The inverse of L is triangular too, so these columns start at their diagonal.
        corner = lower[first:, first:]
        columns = torch.eye(len(corner), min(_SMALL, len(corner)))
        _solve_(corner, columns, upper=False)
        parts.append(columns.square().sum(0))
    return torch.cat(parts)


def _solve_(triangle: Tensor, right: Tensor, upper: bool) -> None:
    if len(triangle) <= _SMALL:
        right.copy_(torch.linalg.solve_triangular(triangle, right, upper=upper))
        return
    halves = slice(len(triangle) // 2), slice(len(triangle) // 2, None)
    first, second = reversed(halves) if upper else halves
    _solve_(triangle[first, first], right[first], upper)
    right[second].addmm_(triangle[second, first], right[first], alpha=-1)
    _solve_(triangle[second, second], right[second], upper)

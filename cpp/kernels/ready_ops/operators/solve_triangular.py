"""torch.linalg.solve_triangular from the left, after the row exchanges of an LU."""

from typing import Any

import torch


def reference(
    matrices: torch.Tensor,
    sides: torch.Tensor,
    pivots: torch.Tensor | None,
    upper: bool,
    unit: bool,
) -> torch.Tensor:
    if matrices.shape[:-1] != sides.shape[:-1]:
        raise ValueError("matrices must be [..., N, N] and sides [..., N, K].")
    if pivots is not None:
        if pivots.shape != matrices.shape[:-1]:
            raise ValueError("pivots must be [..., N].")
        order = torch.lu_unpack(matrices, pivots)[0].argmax(-2)
        sides = sides.take_along_dim(order[..., None], -2)
    solve = torch.linalg.solve_triangular
    return solve(matrices, sides, upper=upper, unitriangular=unit).contiguous()


def samples() -> list[dict[str, Any]]:
    call = {
        "matrices": torch.rand(3, 5, 5) + 3 * torch.eye(5),
        "sides": torch.randn(3, 5, 2),
    }
    pivots = torch.randint(1, 6, (3, 5), dtype=torch.int32)
    return [
        call | {"pivots": None, "upper": True, "unit": False},
        call | {"pivots": pivots, "upper": False, "unit": True},
    ]


def fake(
    matrices: torch.Tensor,
    sides: torch.Tensor,
    pivots: torch.Tensor | None,
    upper: bool,
    unit: bool,
) -> torch.Tensor:
    return sides.new_empty(sides.shape)

"""torch.linalg.lu_factor, which takes a singular matrix too."""

from typing import Any

import torch


def reference(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    factors, pivots, _ = torch.linalg.lu_factor_ex(matrices)
    return factors.contiguous(), pivots.contiguous()


def samples() -> list[dict[str, Any]]:
    return [{"matrices": torch.randn(shape)} for shape in ((3, 5, 5), (6, 3))]


def fake(matrices: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    *batch, rows, columns = matrices.shape
    pivots = matrices.new_empty(
        (*batch, torch.sym_min(rows, columns)), dtype=torch.int32
    )
    return matrices.new_empty(matrices.shape), pivots

"""The lower Cholesky factor. It is NaN for a matrix that is not positive definite."""

from typing import Any

import torch


def reference(matrices: torch.Tensor) -> torch.Tensor:
    lower, fault = torch.linalg.cholesky_ex(matrices)
    return lower.masked_fill(fault[..., None, None] != 0, torch.nan).contiguous()


def samples() -> list[dict[str, Any]]:
    roots = torch.randn(3, 5, 9)
    return [{"matrices": roots @ roots.mT}]


def fake(matrices: torch.Tensor) -> torch.Tensor:
    return matrices.new_empty(matrices.shape)

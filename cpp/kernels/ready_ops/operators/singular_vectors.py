"""The right singular vectors of tall matrices, as columns, from the largest value.

Each starts with an element that is not negative. They are NaN if a matrix is not finite.
"""

from typing import Any

import torch


def reference(matrices: torch.Tensor) -> torch.Tensor:
    if matrices.shape[-2] < matrices.shape[-1]:
        raise ValueError("matrices must be at least as tall as wide.")
    is_bad = ~matrices.square().sum((-2, -1), keepdim=True).isfinite()
    vectors = torch.linalg.svd(matrices.masked_fill(is_bad, 0), False).Vh.mT
    vectors = vectors.where(vectors[..., :1, :] >= 0, -vectors)
    return vectors.masked_fill(is_bad, torch.nan).contiguous()


def samples() -> list[dict[str, Any]]:
    return [{"matrices": torch.randn(3, 6, 4, dtype=torch.float64)}]


def fake(matrices: torch.Tensor) -> torch.Tensor:
    return matrices.new_empty(*matrices.shape[:-2], *[matrices.shape[-1]] * 2)

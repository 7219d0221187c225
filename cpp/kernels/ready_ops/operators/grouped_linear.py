"""A linear layer for each expert. The rows up to its end are an expert's own."""

from typing import Any

import torch


def reference(
    rows: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor
) -> torch.Tensor:
    if (rows.dim(), weights.dim()) != (2, 3) or rows.shape[1] != weights.shape[2]:
        raise ValueError("rows must be [R, I] and weights [E, O, I].")
    out, start = rows.new_zeros(len(rows), weights.shape[1]), 0
    for weight, end in zip(weights, ends.tolist(), strict=True):
        if not start <= end <= len(rows):
            raise ValueError("ends must rise to at most the number of rows.")
        if start < end:
            out[start:end] = rows[start:end] @ weight.float().T
        start = end
    return out


def samples() -> list[dict[str, Any]]:
    ends = torch.tensor([1, 1, 8, 43], dtype=torch.int32)
    return [
        {"rows": torch.randn(44, 19), "weights": torch.randn(4, 5, 19), "ends": ends}
    ]


def fake(rows: torch.Tensor, weights: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    return rows.new_empty(rows.shape[0], weights.shape[1])

"""The running maximum along the last dimension, or with `least` the minimum."""

from typing import Any

import torch


def reference(lines: torch.Tensor, least: bool) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = lines.cummin(-1) if least else lines.cummax(-1)
    return values.contiguous(), indices.contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"lines": torch.randn(4, 7), "least": False},
        {"lines": torch.randint(5, (2, 3, 9)), "least": True},
    ]


def fake(lines: torch.Tensor, least: bool) -> tuple[torch.Tensor, torch.Tensor]:
    return lines.new_empty(lines.shape), lines.new_empty(lines.shape, dtype=torch.int64)

"""torch.histc, for float32."""

from typing import Any

import torch


def reference(values: torch.Tensor, bins: int, low: float, high: float) -> torch.Tensor:
    return values.histc(bins, low, high)


def samples() -> list[dict[str, Any]]:
    return [
        {"values": torch.randn(9, 7), "bins": 5, "low": -1.0, "high": 1.5},
        {"values": torch.randn(40), "bins": 8, "low": 0.0, "high": 0.0},
    ]


def fake(values: torch.Tensor, bins: int, low: float, high: float) -> torch.Tensor:
    return values.new_empty(bins)

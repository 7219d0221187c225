"""The running product along the last dimension."""

from typing import Any

import torch


def reference(lines: torch.Tensor) -> torch.Tensor:
    return lines.cumprod(-1).contiguous()


def samples() -> list[dict[str, Any]]:
    return [{"lines": torch.randn(4, 7)}]


def fake(lines: torch.Tensor) -> torch.Tensor:
    return lines.new_empty(lines.shape)

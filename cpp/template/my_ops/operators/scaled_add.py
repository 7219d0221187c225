"""my_ops::scaled_add in plain PyTorch, and valid calls of it.

Tracing learns the results' shapes by running the reference on tensors without values.
If it has to read them, add a function `fake` with the same parameters that does not.
"""

from typing import Any

import torch


def reference(x: torch.Tensor, y: torch.Tensor, alpha: float) -> torch.Tensor:
    # EDIT: say what compute() in core/scaled_add.cpp should do. It need not be fast.
    return x + alpha * y


def samples() -> list[dict[str, Any]]:
    # EDIT: give each argument, in the schema's order.
    return [
        {"x": torch.randn(4, 3), "y": torch.randn(4, 3), "alpha": 0.5},
        {"x": torch.randn(2, 3, 5, 7), "y": torch.randn(2, 3, 5, 7), "alpha": -1.5},
    ]

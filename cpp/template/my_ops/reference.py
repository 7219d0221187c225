"""What the operator should compute, in plain PyTorch."""

import torch


def reference(x: torch.Tensor, y: torch.Tensor, alpha: float) -> torch.Tensor:
    # EDIT: say what compute() in core/kernel.cpp should do. It need not be fast.
    return x + alpha * y

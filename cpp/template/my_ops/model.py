"""A model that uses the operator."""

from typing import Any

import torch

import my_ops


class Model(torch.nn.Module):
    # EDIT: replace with your model.
    def forward(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return my_ops.scaled_add(x, y, 0.5).relu()


def example() -> tuple[torch.nn.Module, tuple[torch.Tensor, ...], Any]:
    """Return the model, inputs for it, and which of their sizes may vary."""
    inputs = (torch.randn(4, 3), torch.randn(4, 3))
    # ExecuTorch plans memory for the largest size, so give each Dim a max.
    rows = torch.export.Dim("rows", max=64)
    return Model().eval(), inputs, ({0: rows}, {0: rows})

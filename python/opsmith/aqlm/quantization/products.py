"""Matrix products through oneDNN, which on AMD's CPUs is twice as quick as ``@``."""

from typing import Any

import torch
from torch import Tensor

from opsmith.torch_internals import onednn_linear


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return ``x @ weight.T``. It is differentiable."""
    out: Tensor = _Linear.apply(x, weight)  # type: ignore[no-untyped-call]
    return out


def correlate(left: Tensor, right: Tensor) -> Tensor:
    """Return the sum, over tokens, of the outer products of their two vectors."""
    return onednn_linear(left.flatten(0, -2).T, right.flatten(0, -2).T)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        return (
            onednn_linear(gradient, weight.T) if ctx.needs_input_grad[0] else None,
            correlate(gradient, x) if ctx.needs_input_grad[1] else None,
        )

"""Products and moments that are outside core ATen."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import in_float32

aten = torch.ops.aten


def _biased(bias: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a beta of 0, even NaN in the bias is ignored."""
    if not product.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    product = product if alpha == 1 else product * alpha
    return product + bias * beta if beta else product


@register(aten.addmv.default)
def matrix_vector(
    bias: Tensor, a: Tensor, x: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _biased(bias, (a @ x[:, None])[:, 0], beta, alpha)


@register(aten.addbmm.default)
def summed_batch(
    bias: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    return _biased(bias, a.transpose(0, 1).flatten(1) @ b.flatten(0, 1), beta, alpha)


@register(aten._trilinear.default)
def bilinear(a: Tensor, weight: Tensor, b: Tensor, *expansions: Any) -> Any:
    if [list(each) for each in expansions[:4]] != [[1, 3], [0], [1, 2], [2, 3]]:
        return NotImplemented  # Only gradients call it otherwise.
    mixed = aten.linear(b, weight.flatten(0, 1)).unflatten(1, weight.shape[:2])
    return torch.bmm(mixed, a[:, :, None])[:, :, 0]


@register(aten.var_mean.correction)
@in_float32
def variance_and_mean(
    x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False
) -> Any:
    return x.var(dim, correction=correction, keepdim=keepdim), x.mean(dim, keepdim)

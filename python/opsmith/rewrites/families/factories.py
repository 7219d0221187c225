"""Tensors with strides of their own choice, which a program does not have."""

import math
from typing import Any

import torch
from torch import Tensor

from ..registry import register

aten = torch.ops.aten


@register(aten.empty_permuted.default, aten.empty_strided.default)
def empty(size: Any, order: Any, *, dtype: Any = None, **_: Any) -> Tensor:
    return torch.zeros(size, dtype=dtype)


@register(aten.new_empty_strided.default)
def new_empty(
    like: Tensor, size: Any, stride: Any, *, dtype: Any = None, **_: Any
) -> Tensor:
    return torch.zeros(size, dtype=dtype or like.dtype)


@register(aten.resize.default)
def resized(values: Tensor, size: Any, **_: Any) -> Any:
    more = math.prod(size) - values.numel()
    return aten.constant_pad_nd(values.flatten(), [0, more]).view(size)

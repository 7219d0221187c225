"""Mixtures of experts. The ready kernel is much faster, since it copies no weights."""

from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import positions


@register("aten::_grouped_mm", "transformers::grouped_mm_fallback")
def by_row(
    rows: Tensor,
    weights: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: Any = None,
) -> Any:
    """Multiply each row by its own expert's matrix. Rows past the last end give 0."""
    if ends is None or bias is not None or (rows.dim(), weights.dim()) != (2, 3):
        return NotImplemented
    expert, last = (positions(rows, 0) >= ends).long().sum(1), weights.shape[0] - 1
    chosen = weights.index_select(0, expert.clamp(max=last))
    products = torch.bmm(rows[:, None], chosen)[:, 0]
    return products.masked_fill(expert[:, None] > last, 0).to(dtype or rows.dtype)

"""PyTorch's own decompositions, where lowering does not use them and they do serve."""

from typing import Any

import torch
from torch._decomp import get_decompositions

from ..registry import register

aten = torch.ops.aten

_OPERATORS = [
    aten._batch_norm_with_update_functional,
    aten._native_batch_norm_legit_functional,
    aten.dist,
    aten.tril_indices,
    aten.triu_indices,
]


def _offer(operator: Any, function: Any) -> None:
    if operator._schema.is_mutable:
        return

    @register(operator)
    def of_pytorch(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


for _operator, _function in get_decompositions(_OPERATORS).items():
    _offer(_operator, _function)


@register(torch.ops.prims.convert_element_type.default)
def converted(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Some of them leave this behind, which is no ATen operator."""
    return x.to(dtype, copy=True)

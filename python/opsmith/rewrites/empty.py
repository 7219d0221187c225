"""Calls on tensors with no elements, which spares every rewrite that case."""

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from .tensors import is_fixed


def constant_result(operator: Any, args: Any, kwargs: Any) -> Any:
    """Return it if no element decides it, and otherwise ``NotImplemented``."""
    given = tree_leaves((args, kwargs))
    tensors = list(filter(torch.is_tensor, given))
    sizes = [size for tensor in tensors for size in tensor.shape]
    sizes += [each for each in given if isinstance(each, torch.SymInt)]
    if not is_fixed(*sizes) or all(tensor.numel() for tensor in tensors):
        return NotImplemented
    with _disable_current_modes():
        args, kwargs = tree_map_only(
            torch.Tensor, lambda t: torch.ones(t.shape, dtype=t.dtype), (args, kwargs)
        )
        results = operator(*args, **kwargs)
        values = {id(r): set(r.flatten().tolist()) for r in tree_leaves(results)}
    most = 0 if any(tensor.numel() for tensor in tensors) else 1
    if any(len(own) > most for own in values.values()):
        return NotImplemented
    return tree_map_only(
        torch.Tensor,
        lambda r: torch.full(r.shape, max(values[id(r)], default=0), dtype=r.dtype),
        results,
    )

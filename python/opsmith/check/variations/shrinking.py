"""Cut a failing call down to a small one that fails in the same way.

Hypothesis shrinks only what its own strategies drew, and these calls come from samples.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from opsmith.check.variations.call import Call
from opsmith.check.variations.order import has_no_ties
from opsmith.model.places import dtype_name

_MAX_TRIES = 80
_SHOWN_ELEMENTS = 8


def shrink(call: Call, fails: Callable[[Call], bool]) -> Call:
    tries = 0

    def adopt(change: Callable[[str, torch.Tensor], torch.Tensor]) -> bool:
        nonlocal call, tries
        tries += 1
        changed = replace(call.mapped(change).dense(), label="a smaller call")
        changed = call.arrange(changed) if call.arrange else changed
        if still_fails := tries <= _MAX_TRIES and fails(changed):
            call = changed
        return still_fails

    # The dimensions that have one size stay together, as the shapes have to fit.
    for size, dims in [(size, _dims_of(call, size)) for size in sorted(call.sizes)]:
        # Halve the step until not even one element can go from either end.
        cut = size - 1
        while cut and tries < _MAX_TRIES:
            kept = size - cut
            parts = (functools.partial(_part, dims, start, kept) for start in (0, cut))
            if any(map(adopt, parts)):
                size, cut = kept, min(cut, kept - 1)
            else:
                cut //= 2
    any(adopt(functools.partial(_rounded, decimals)) for decimals in (0, 1, 2))
    return call


def spelled(call: Call) -> str:
    return ", ".join(f"{name}={_spelled(v)}" for name, v in call.values.items())


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, torch.Tensor):
        if 0 < value.numel() <= _SHOWN_ELEMENTS:
            return _spelled(value.tolist())
        return f"{dtype_name(value.dtype)}{list(value.shape)}"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _dims_of(call: Call, size: int) -> dict[str, list[int]]:
    return {
        name: [dim for dim, own in enumerate(tensor.shape) if own == size]
        for name, tensor in call.tensors.items()
    }


def _part(
    dims: dict[str, list[int]], start: int, length: int, name: str, tensor: torch.Tensor
) -> torch.Tensor:
    for dim in dims[name]:
        tensor = tensor.narrow(dim, start, length)
    return tensor


def _rounded(decimals: int, _: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    rounded = tensor.double().round(decimals=decimals).to(tensor.dtype)
    return rounded if has_no_ties(rounded) == has_no_ties(tensor) else tensor

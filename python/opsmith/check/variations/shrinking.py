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

_SHOWN_ELEMENTS = 8

#: The dimensions of each tensor that have one size.
Dims = dict[str, list[int]]


def shrink(call: Call, fails: Callable[[Call], bool], tries: int) -> Call:
    def adopt(changed: Call) -> bool:
        nonlocal call, tries
        if tries <= 0:
            return False
        tries -= 1
        changed = replace(changed.dense(), label="a smaller call")
        changed = call.arrange(changed) if call.arrange else changed
        if still_fails := fails(changed):
            call = changed
        return still_fails

    def cut_down(dims: Dims, step: int, along: list[str]) -> None:
        """Halve the cut until not even one step can go from either end."""
        size = _size(call, dims)
        cut = size // step - 1
        while cut > 0 and tries > 0:
            kept = size - cut * step
            parts = (
                call.mapped(functools.partial(_part, dims, start, kept)).with_values(
                    dict.fromkeys(along, kept)
                )
                for start in (0, cut * step)
            )
            if any(map(adopt, parts)):
                size, cut = kept, min(cut, kept // step - 1)
            else:
                cut //= 2

    # The dimensions that have one size stay together, as the shapes have to fit.
    for dims in [_dims_of(call, size) for size in sorted(call.sizes)]:
        # A size may have to be a multiple of an integer, or equal to one.
        integers = [n for n in call.values.values() if type(n) is int and n > 1]
        steps = [n for n in integers if not _size(call, dims) % n]
        for step in [*steps[:2], 1]:
            cut_down(dims, step, [])
        size = _size(call, dims)
        if equal := [k for k, n in call.values.items() if type(n) is int and n == size]:
            cut_down(dims, 1, equal)
    any(adopt(call.mapped(functools.partial(_rounded, places))) for places in (0, 1, 2))
    return call


def one_shorter(call: Call, size: int) -> Call:
    return call.mapped(
        functools.partial(_part, _dims_of(call, size), 0, size - 1)
    ).dense()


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


def _dims_of(call: Call, size: int) -> Dims:
    return {
        name: [dim for dim, own in enumerate(tensor.shape) if own == size]
        for name, tensor in call.tensors.items()
    }


def _size(call: Call, dims: Dims) -> int:
    return next(call.tensors[name].shape[own[0]] for name, own in dims.items() if own)


def _part(
    dims: Dims, start: int, length: int, name: str, tensor: torch.Tensor
) -> torch.Tensor:
    for dim in dims[name]:
        tensor = tensor.narrow(dim, start, length)
    return tensor


def _rounded(decimals: int, _: str, tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor
    rounded = tensor.double().round(decimals=decimals).to(tensor.dtype)
    return rounded if has_no_ties(rounded) == has_no_ties(tensor) else tensor

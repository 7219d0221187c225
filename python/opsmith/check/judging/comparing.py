"""Compare what a call produced with what it should have."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from opsmith.check.variations.call import Call
from opsmith.model.comparing import LEAST_TOLERANCE, describe, is_inexact, unlike

#: Results, then mutated arguments, by a name for messages.
Outputs = dict[str, Any]

# What a result of 16 bits may be off by: its own rounding, and that of a step or two.
_LAST_PLACES = 2
_FEW = 1024


def flattened(result: Any) -> list[Any]:
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in flattened(item)]
    return [] if result is None else [result]


def named(results: list[Any]) -> Outputs:
    if len(results) == 1:
        return {"the result": results[0]}
    return {f"result {position}": result for position, result in enumerate(results)}


def outputs_of(call: Call, result: Any) -> Outputs:
    mutated = {
        name: tensor for name, tensor in call.tensors.items() if call.is_mutated(name)
    }
    return named(flattened(result)) | {
        f"argument {n}": tensor for n, tensor in mutated.items()
    }


@dataclass(frozen=True)
class Tolerance:
    #: Of an element's own magnitude.
    fraction: float
    #: Whether an element may also be off by that fraction of the result's mean magnitude.
    is_shared: bool = False

    def at_least(self, fraction: float) -> "Tolerance":
        return replace(self, fraction=max(self.fraction, fraction))

    def allowance(self, expected: torch.Tensor, is_quick: bool = False) -> torch.Tensor:
        """:param is_quick: Spare a large result the proof that its smallest elements cancel."""
        limits = torch.finfo(expected.dtype)
        sizes = expected.to(torch.promote_types(expected.dtype, torch.float32)).abs()
        if not self.fraction:
            return sizes.zero_()
        least = LEAST_TOLERANCE.get(expected.dtype, 0) * self.is_shared
        fraction = max(self.fraction, least, _LAST_PLACES * limits.eps)
        sizes = sizes.nan_to_num_(0, 0, 0).mul_(fraction)
        if self.is_shared:
            return sizes.add_(sizes.mean())
        floor = limits.tiny * limits.eps
        if is_quick and sizes.numel() > _FEW:
            some = sizes.flatten()[:: sizes.numel() // 256 | 1]
            floor += float(some.kthvalue(len(some) // 4).values) / 10
        return sizes.add_(floor)

    def missed(
        self, actual: torch.Tensor, expected: torch.Tensor, is_quick: bool = False
    ) -> torch.Tensor:
        """Mark the elements that differ by more than this."""
        if not is_inexact(expected):
            return actual != expected
        wide = torch.promote_types(expected.dtype, torch.float32)
        slack = self.allowance(expected, is_quick)
        actual, expected = actual.to(wide), expected.to(wide)
        wrong = ~((actual - expected).abs() <= slack)
        if wrong.any():
            wrong &= (actual != expected) & ~(actual.isnan() & expected.isnan())
        return wrong


def difference(actual: Outputs, expected: Outputs, fraction: float) -> str | None:
    """Describe the first difference by the result's scale, in words that can follow a colon."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} results, not {len(expected)}"
    tolerance = Tolerance(fraction, is_shared=True)
    for (name, wanted), got in zip(expected.items(), actual.values(), strict=True):
        got, wanted = torch.as_tensor(got).detach(), torch.as_tensor(wanted).detach()
        fault = unlike(got, wanted) or describe(
            got, wanted, tolerance.missed(got, wanted)
        )
        if fault:
            return f"{name} {fault}"
    return None


def widened(tensor: torch.Tensor) -> torch.Tensor:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.to(wide) if is_inexact(tensor) else tensor


def last_outputs(outputs: list[Any], expected: Outputs) -> Outputs:
    """A program returns the inputs that it mutated before its results."""
    return dict(zip(expected, outputs[-len(expected) :], strict=False))

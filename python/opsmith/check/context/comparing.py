"""Compare what a call produced with what it should have."""

from typing import Any

import torch

from opsmith.check.variations.call import Call
from opsmith.model.comparing import LEAST_TOLERANCE, describe, is_inexact, unlike

#: Results, then mutated arguments, by a name for messages.
Outputs = dict[str, Any]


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


def difference(actual: Outputs, expected: Outputs, tolerance: float) -> str | None:
    """Describe the first difference, in words that can follow a colon."""
    if len(actual) != len(expected):
        return f"there are {len(actual)} results, not {len(expected)}"
    for (name, wanted), got in zip(expected.items(), actual.values(), strict=True):
        got, wanted = torch.as_tensor(got).detach(), torch.as_tensor(wanted).detach()
        fault = unlike(got, wanted) or describe(
            got, wanted, apart(got, wanted, tolerance)
        )
        if fault:
            return f"{name} {fault}"
    return None


def widened(tensor: torch.Tensor) -> torch.Tensor:
    wide = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.to(wide) if is_inexact(tensor) else tensor


def allowance(expected: torch.Tensor, tolerance: float) -> torch.Tensor:
    """Rounding in a sum follows the size of its terms, so small results get slack."""
    if tolerance:
        tolerance = max(tolerance, LEAST_TOLERANCE.get(expected.dtype, 0))
    sizes = expected.to(torch.promote_types(expected.dtype, torch.float32)).abs()
    sizes = sizes.nan_to_num_(0, 0, 0).mul_(tolerance)
    return sizes.add_(sizes.mean())


def apart(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float
) -> torch.Tensor:
    """Mark the elements that differ by more than the tolerance."""
    if not is_inexact(expected):
        return actual != expected
    wide = torch.promote_types(expected.dtype, torch.float32)
    slack = allowance(expected, tolerance)
    actual, expected = actual.to(wide), expected.to(wide)
    wrong = ~((actual - expected).abs() <= slack)
    if wrong.any():
        wrong &= (actual != expected) & ~(actual.isnan() & expected.isnan())
    return wrong


def last_outputs(outputs: list[Any], expected: Outputs) -> Outputs:
    """A program returns the inputs that it mutated before its results."""
    return dict(zip(expected, outputs[-len(expected) :], strict=False))

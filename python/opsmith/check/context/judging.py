"""Tell a wrong result from a right one that was rounded in another way.

An element is right if it is near the reference's, or if the reference in float64 moves
about as far when its inputs are nudged by a few roundings. That is backward error
analysis. It excuses cancellation, and a tie that could go either way, and nothing else.
What a long sum can lose beyond that is measured, in summing.py.
"""

import functools
from collections.abc import Callable, Iterator

import torch

from opsmith.check.context.comparing import (
    Outputs,
    allowance,
    apart,
    difference,
    widened,
)
from opsmith.check.context.summing import EPSILON, Sums, sums_behind
from opsmith.check.variations.call import Call, Kind, seeded
from opsmith.model.comparing import describe, is_inexact, unlike

#: Gives a call's outputs, or None if it is not valid.
Reference = Callable[[Call], Outputs | None]

_NUDGES = 8
_NON_FINITE = (Kind.NAN, Kind.INFINITY)


def fault_in(
    actual: Outputs,
    expected: Outputs,
    call: Call,
    reference: Reference,
    tolerance: float,
) -> str | None:
    """Describe the first difference that rounding does not explain."""
    fault = difference(actual, expected, tolerance)
    if not fault or len(actual) != len(expected):
        return fault
    second = _SecondOpinion(call, reference, tolerance)
    for (name, wanted), got in zip(expected.items(), actual.values(), strict=True):
        got, wanted = torch.as_tensor(got).detach(), torch.as_tensor(wanted).detach()
        # No rule says which index a NaN has, or which integer it becomes.
        if call.kind in _NON_FINITE and not is_inexact(wanted):
            continue
        if fault := unlike(got, wanted):
            if got.dtype == wanted.dtype and second.is_shape_unstable(name, wanted):
                return None
        else:
            fault = describe(got, wanted, second.unexplained(name, got, wanted))
        if fault:
            return f"{name} {fault}"
    return None


class _SecondOpinion:
    def __init__(self, call: Call, reference: Reference, tolerance: float) -> None:
        self._call, self._reference, self._tolerance = call, reference, tolerance
        self._wide = call.mapped(lambda _, tensor: widened(tensor))
        self._exact = reference(self._wide)
        if self._exact is None:
            self._wide = call

    def is_shape_unstable(self, name: str, expected: torch.Tensor) -> bool:
        return self._call.kind is not Kind.SAMPLE and any(
            other.shape != expected.shape
            for pair in self._nudged(name, Sums())
            for other in pair
        )

    def unexplained(
        self, name: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> torch.Tensor:
        wrong = self._beyond(Sums(), name, actual, expected)
        if not wrong.any():
            return wrong
        tensors = filter(is_inexact, (expected, *self._call.tensors.values()))
        coarsest = max((torch.finfo(t.dtype).eps for t in tensors), default=EPSILON)
        output = functools.partial(self._output, name)
        sums = sums_behind(wrong, output, self._wide, min(coarsest, EPSILON))
        if sums == Sums():
            return wrong
        return wrong & self._beyond(sums, name, actual, expected)

    def _beyond(
        self, sums: Sums, name: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> torch.Tensor:
        """Mark the elements that are further off than these sums and a few roundings."""
        kind, tolerance = self._call.kind, max(self._tolerance, sums.of_result)
        wrong = apart(actual, expected, tolerance)
        exact = torch.as_tensor((self._exact or {}).get(name, expected)).detach()
        exact = exact if exact.shape == expected.shape else expected
        if kind is not Kind.SAMPLE and kind is not Kind.NAN:
            # The reference overflowed, or met a form such as inf - inf.
            wrong &= ~exact.isnan() if kind is Kind.INFINITY else exact.isfinite()
        if kind is Kind.INFINITY and self._has_spread(exact):
            wrong &= ~(actual.isnan() & exact.isinf())
        if not is_inexact(expected) and kind is Kind.SAMPLE:
            return wrong
        wrong &= apart(actual, exact.to(expected.dtype), tolerance)

        error = (widened(actual) - exact).abs() if is_inexact(expected) else None
        if error is not None:
            error -= allowance(expected, tolerance)
            error -= 2 * (widened(expected) - exact).abs().nan_to_num(0, 0, 0)
            # What would be lost in rounding beside values near 1, as in exp(x) - 1.
            error -= 4 * EPSILON * (kind is Kind.TINY)
            wrong &= ~(error <= 0)
        for pair in self._nudged(name, sums) if wrong.any() else ():
            if any(other.shape != exact.shape for other in pair):
                continue
            if error is None:
                wrong &= (pair[0] == exact) & (pair[1] == exact)
            else:
                moves = [(other - exact).abs().nan_to_num(0, 0, 0) for other in pair]
                # A jump moves one way only. In a sample, the author may have aimed at it.
                choose = torch.minimum if kind is Kind.SAMPLE else torch.maximum
                wrong &= ~(error <= 4 * choose(*moves))
            if not wrong.any():
                break
        return wrong

    def _has_spread(self, result: torch.Tensor) -> bool:
        """An infinity in many products gives inf - inf when they are factored otherwise."""
        given = sum(int(t.isinf().sum()) for t in self._call.tensors.values())
        return int(result.isinf().sum()) > given

    def _output(self, name: str, call: Call) -> torch.Tensor | None:
        outputs = self._reference(call) or {}
        return torch.as_tensor(outputs[name]).detach() if name in outputs else None

    def _nudged(self, name: str, sums: Sums) -> Iterator[list[torch.Tensor]]:
        """Yield one output for inputs that were nudged at random, and the opposite way."""
        generator, given = seeded(), self._call.tensors
        for _ in range(_NUDGES):
            steps = {
                n: (
                    2 * torch.rand(t.shape, generator=generator, dtype=torch.float64)
                    - 1
                )
                * _rounding(t.dtype, sums)
                for n, t in given.items()
                if is_inexact(t)
            }
            pair = [self._output(name, self._moved(steps, sign)) for sign in (1, -1)]
            if all(output is not None for output in pair):
                yield [output for output in pair if output is not None]

    def _moved(self, steps: dict[str, torch.Tensor], sign: int) -> Call:
        return self._wide.mapped(
            lambda n, t: (t * (1 + sign * steps[n])).to(t.dtype) if n in steps else t
        )


def _rounding(dtype: torch.dtype, sums: Sums) -> float:
    """The 16-bit floats are stored coarsely, and added up in float32."""
    epsilon = torch.finfo(dtype).eps
    return epsilon + max(4 * min(epsilon, EPSILON), sums.of_inputs)

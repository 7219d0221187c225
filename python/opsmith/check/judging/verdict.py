"""Tell a wrong result from a right one that was rounded in another way.

An element is right if it is near the reference's by its own scale, or if the reference in
float64 moves about as far when its inputs and its steps are rounded otherwise. That is
backward error analysis. What a long sum can lose beyond that is measured, in summing.py.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from opsmith._upstream.rerounding import Change, Intercepting
from opsmith.check.judging.comparing import Outputs, Tolerance, widened
from opsmith.check.judging.rounding import EPSILON, Rerounding, is_exact
from opsmith.check.judging.summing import Sums, sums_behind
from opsmith.check.variations.call import Call, Kind, seeded
from opsmith.model.comparing import describe, is_inexact, unlike

#: Gives a call's outputs, or None if it is not valid.
Reference = Callable[[Call], Outputs | None]

_ROUNDS = 8
_RUNS_FOR_NAN = 4
# How many times the largest move an error may be.
_MARGIN = 4
# A step so much smaller still crosses a jump that the inputs stand on.
_SLIGHT = 2.0**-10
# In place of NaN, to see which elements depend on it.
_STAND_INS = (0.37, 1e3, -1e3)


@dataclass(frozen=True)
class Mismatch:
    #: They can follow a colon.
    words: str
    #: The first wrong element, and what it should be.
    found: complex = 0
    wanted: complex = 0

    def __str__(self) -> str:
        return self.words


def fault_in(
    actual: Outputs,
    expected: Outputs,
    call: Call,
    reference: Reference,
    tolerance: Tolerance,
) -> Mismatch | None:
    """Describe the first difference that rounding does not explain."""
    if len(actual) != len(expected):
        return Mismatch(f"there are {len(actual)} results, not {len(expected)}")
    second = _SecondOpinion(call, reference, tolerance)
    for (name, wanted), got in zip(expected.items(), actual.values(), strict=True):
        got, wanted = torch.as_tensor(got).detach(), torch.as_tensor(wanted).detach()
        # No rule says which index a NaN has, or which integer it becomes.
        if call.kinds & {Kind.NAN, Kind.INFINITY} and not is_inexact(wanted):
            continue
        if fault := unlike(got, wanted):
            if got.dtype == wanted.dtype and second.is_shape_unstable(name, wanted):
                return None
            return Mismatch(f"{name} {fault}")
        wrong = second.unexplained(name, got, wanted)
        if wrong is not None and (fault := describe(got, wanted, wrong)):
            return Mismatch(
                f"{name} {fault}", got[wrong][0].item(), wanted[wrong][0].item()
            )
    return None


class _SecondOpinion:
    def __init__(self, call: Call, reference: Reference, tolerance: Tolerance) -> None:
        self._call, self._reference, self._tolerance = call, reference, tolerance

    def is_shape_unstable(self, name: str, expected: torch.Tensor) -> bool:
        return not self._call.is_sample and any(
            other is None or other.shape != expected.shape
            for seed in range(_ROUNDS)
            for other in self._rounded_otherwise(name, seed, Sums())
        )

    def unexplained(
        self, name: str, actual: torch.Tensor, expected: torch.Tensor
    ) -> torch.Tensor | None:
        """Mark the wrong elements. None is the quick way to say that there are none."""
        if actual.equal(expected):
            return None
        wrong = self._tolerance.missed(actual, expected, not self._call.is_sample)
        if not wrong.any():
            return None
        wrong &= self._beyond(Sums(), name, actual, expected, wrong)
        if (wrong & expected.isnan()).any():
            wrong &= ~(expected.isnan() & self._right_without_nan(name, actual))
        if not wrong.any():
            return None
        if (wrong & actual.isnan()).any():  # No long sum gives that.
            return wrong
        output = functools.partial(self._output, name)
        sums = sums_behind(wrong, output, self._widest[0])
        if sums == Sums():
            return wrong
        return self._beyond(sums, name, actual, expected, wrong)

    @functools.cached_property
    def _widest(self) -> tuple[Call, bool, Outputs]:
        """The call as wide as the reference takes it, whether its casts are, and the outputs."""
        wide = self._call.mapped(lambda _, tensor: widened(tensor))
        for widens in (True, False):
            with Intercepting(None, widens=widens):
                if (outputs := self._reference(wide)) is not None:
                    return wide, widens, outputs
        return self._call, False, {}

    def _beyond(
        self,
        sums: Sums,
        name: str,
        actual: torch.Tensor,
        expected: torch.Tensor,
        wrong: torch.Tensor,
    ) -> torch.Tensor:
        """Keep the marks of the elements that are further off than these sums and rounding."""
        exact = torch.as_tensor(self._widest[2].get(name, expected)).detach()
        exact = exact if exact.shape == expected.shape else expected
        tolerance = self._tolerance.at_least(sums.of_result)
        wrong = wrong & tolerance.missed(actual, exact.to(expected.dtype))
        if not self._call.is_sample:
            wrong &= ~self._is_undefined(actual, expected, exact)
        error = None
        if is_inexact(expected):
            error = (widened(actual) - exact).abs() - tolerance.allowance(expected)
            error -= 2 * (widened(expected) - exact).abs().nan_to_num(0, 0, 0)
            wrong &= ~(error <= 0)
        moves, runs = self._moves(name, exact, sums), itertools.count(1)
        while wrong.any() and (move := next(moves, None)) is not None:
            wrong &= (move == 0) if error is None else ~_covers(move, error)
            # Only a step that is undefined explains NaN, and the first runs show any.
            if next(runs) == _RUNS_FOR_NAN and (wrong & actual.isnan()).any():
                return wrong & actual.isnan()
        return wrong

    def _is_undefined(
        self, actual: torch.Tensor, expected: torch.Tensor, exact: torch.Tensor
    ) -> torch.Tensor:
        """Mark where the reference itself overflowed, or met a form such as inf - inf."""
        kinds = self._call.kinds
        has_overflowed = ~expected.isfinite() & exact.to(expected.dtype).isfinite()
        if Kind.INFINITY not in kinds:
            return has_overflowed | (~exact.isfinite() & (Kind.NAN not in kinds))
        # An infinity in many products gives inf - inf when they are factored otherwise.
        given = sum(int(t.isinf().sum()) for t in self._call.tensors.values())
        has_spread = int(exact.isinf().sum()) > given
        return (
            has_overflowed
            | exact.isnan()
            | (actual.isnan() & exact.isinf() & has_spread)
        )

    def _right_without_nan(self, name: str, actual: torch.Tensor) -> torch.Tensor:
        """Mark the elements that a NaN reaches only through padding or a mask of zeros."""
        calls = [
            self._call.mapped(functools.partial(_without_nan, value))
            for value in _STAND_INS
        ]
        outputs = [(self._reference(call) or {}).get(name) for call in calls]
        tensors = (torch.as_tensor(o).detach() for o in outputs if o is not None)
        found = [tensor for tensor in tensors if not unlike(tensor, actual)]
        if len(found) < len(calls):
            return torch.zeros_like(actual, dtype=torch.bool)
        first, *others = found
        is_apart = functools.reduce(torch.logical_or, (o != first for o in others))
        again = _SecondOpinion(calls[0], self._reference, self._tolerance)
        wrong = ~is_apart & self._tolerance.missed(actual, first)
        return ~is_apart & ~again._beyond(Sums(), name, actual, first, wrong)

    def _moves(
        self, name: str, exact: torch.Tensor, sums: Sums
    ) -> Iterator[torch.Tensor]:
        """Yield how far each element moves, in one run after another."""
        for seed in range(_ROUNDS):
            for other in self._rounded_otherwise(name, seed, sums):
                if other is None:
                    yield torch.full(exact.shape, torch.inf)
                elif other.shape == exact.shape:
                    yield _distance(other, exact)
            if is_inexact(exact) and self._firm:
                # Exact inputs stay on their side of a jump, but what cancels may still differ.
                calls = (self._nudged(seed, sums, by, set()) for by in (1, _SLIGHT))
                outputs = (self._output(name, call) for call in calls)
                found = [o for o in outputs if o is not None and o.shape == exact.shape]
                if len(found) == 2:
                    yield _distance(*found).nan_to_num(0, 0, 0)

    def _rounded_otherwise(
        self, name: str, seed: int, sums: Sums
    ) -> Iterator[torch.Tensor | None]:
        """Yield an output for each of two opposite roundings. None stands for any at all."""
        relative = max(2 * EPSILON, sums.of_inputs)
        given = filter(is_inexact, self._call.tensors.values())
        coarsest = max((torch.finfo(t.dtype).eps for t in given), default=0)
        absolute = max(4 * EPSILON, self._tolerance.fraction / 100, coarsest / _MARGIN)
        # An integer has no margin to give, so its inputs move that much further.
        is_integer = not is_inexact(torch.as_tensor(self._widest[2].get(name, 0.0)))
        for sign in (1, -1):
            rerounding = Rerounding(seed, sign, relative, absolute)
            call = self._nudged(
                seed, sums, sign * (_MARGIN if is_integer else 1), self._firm
            )
            output = self._output(name, call, rerounding)
            if rerounding.is_open and not self._call.is_sample:
                yield None
            elif output is not None or rerounding.has_open_tie:
                yield output

    @functools.cached_property
    def _firm(self) -> set[str]:
        """The tensors whose values may be aimed at a jump, as a sample's or halves are."""
        return {
            name
            for name, tensor in self._call.tensors.items()
            if is_inexact(tensor) and (self._call.is_sample or is_exact(tensor))
        }

    def _nudged(self, seed: int, sums: Sums, share: float, firm: set[str]) -> Call:
        generator = seeded(seed)

        def nudge(name: str, tensor: torch.Tensor) -> torch.Tensor:
            if not is_inexact(tensor) or name in firm:
                return tensor
            most = share * _rounding(self._call.tensors[name].dtype, sums)
            steps = torch.rand(tensor.shape, generator=generator).double()
            return (tensor * steps.mul_(2 * most).add_(1 - most)).to(tensor.dtype)

        return self._widest[0].mapped(nudge)

    def _output(
        self, name: str, call: Call, change: Change | None = None
    ) -> torch.Tensor | None:
        with Intercepting(change, widens=self._widest[1]):
            outputs = self._reference(call) or {}
        return torch.as_tensor(outputs[name]).detach() if name in outputs else None


def _without_nan(value: float, _: str, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.where(~tensor.isnan(), value) if is_inexact(tensor) else tensor


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """It is infinite where a number became NaN, and 0 where ``b`` is no number."""
    if not is_inexact(b):
        return a != b
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).where(b.isfinite(), 0)


def _covers(move: torch.Tensor, error: torch.Tensor) -> torch.Tensor:
    return (error <= _MARGIN * move) | move.isinf()


def _rounding(dtype: torch.dtype, sums: Sums) -> float:
    """The 16-bit floats are stored coarsely, and added up in float32."""
    return torch.finfo(dtype).eps / 2 + max(4 * EPSILON, sums.of_inputs)

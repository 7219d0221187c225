"""Find how much of a result can be lost by adding up its terms from left to right.

That is a right way to add, and the least exact. Two experiments on the reference bound the
loss, so that an operator gets no slack for a long sum that it does not have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy
import torch

from opsmith._upstream.sums import SumObserver
from opsmith.check.judging.rounding import EPSILON
from opsmith.check.variations.call import Call, seeded
from opsmith.model.comparing import is_inexact

#: Gives one output of the reference in float64, or None if it refuses the call.
Output = Callable[[Call], torch.Tensor | None]

# Up to this many terms lose no more than the few roundings that any operator may.
_FEW_TERMS = 16
# A count of terms can be too large by this factor.
_COUNT_ERROR = 16
_PROBES = 3
# Small enough to change no order or maximum, where the reference can show it at all.
_FINE_STEP, _COARSE_STEP = 2.0**-28, 0.25
# A kernel may scale the terms before it adds them, which rounds them in another way.
_SCALES = (1.0, 1 / 3, 0.1, math.e)
_MAX_TERMS_ADDED = 1 << 20


@dataclass(frozen=True)
class Sums:
    """What the sums behind some elements of a result can lose, as fractions."""

    #: Of the result.
    of_result: float = 0.0
    #: Of each input, which matters where terms cancel.
    of_inputs: float = 0.0


def sums_behind(elements: torch.Tensor, output: Output, call: Call) -> Sums:
    """Measure the sums behind the marked elements, for terms added in float32."""
    terms = _count_terms(elements, output, call)
    if terms <= _FEW_TERMS:
        return Sums()
    worst, typical = terms * EPSILON / 4, math.sqrt(terms) * EPSILON
    losses: list[float] = []

    def observe(rows: torch.Tensor) -> None:
        if rows.shape[1] * _COUNT_ERROR >= terms:
            losses.append(_loss(rows))

    with SumObserver(observe):
        output(call)
    if not losses:  # The terms are hidden, so the inputs stand in for them.
        for tensor in call.tensors.values():
            if tensor.is_floating_point() and tensor.numel():
                row = tensor.detach().flatten()[None, : terms * _COUNT_ERROR].double()
                observe(torch.cat([row, row.square()]))
    if not losses:
        return Sums(worst, typical)
    loss = max(typical, *losses)
    return Sums(min(worst, 4 * loss), min(worst, loss))


def _count_terms(elements: torch.Tensor, output: Output, call: Call) -> int:
    """Estimate how many inputs an element depends on.

    If a few in every n inputs are changed, an element moves only if it has about n of them.
    """
    sizes = [size for tensor in call.tensors.values() for size in tensor.shape]
    terms = max(1, *sizes, call.elements // max(elements.numel(), 1))
    if terms <= _FEW_TERMS or (usual := output(call)) is None:
        return 1
    generator = seeded()

    def share_moved(other: Call) -> float:
        found = output(other)
        if found is None or found.shape != elements.shape:
            return 0.0
        moved = (found != usual) & (found.isfinite() | usual.isfinite())
        return float(moved[elements].double().mean())

    def changed(tensor: torch.Tensor, chance: float, step: float) -> torch.Tensor:
        chosen = torch.rand(tensor.shape, generator=generator) < chance
        if is_inexact(tensor):
            return torch.where(chosen, tensor + step * (tensor.abs() + 1), tensor)
        # A neighbour's value is a valid index too.
        return torch.where(chosen, tensor.roll(1), tensor)

    def probe(chance: float) -> float:
        return share_moved(call.mapped(lambda _, t: changed(t, chance, step)))

    finely = call.mapped(
        lambda _, t: changed(t, 0.5, _FINE_STEP) if is_inexact(t) else t
    )
    step = _FINE_STEP if share_moved(finely) else _COARSE_STEP

    def has_as_many_as(count: int) -> bool:
        return sum(probe(4 / count) for _ in range(_PROBES)) > 1

    # Most operators have no long sum, which the smallest count shows at once.
    counts = [terms >> bits for bits in range(0, 64, 2) if terms >> bits > _FEW_TERMS]
    if not has_as_many_as(counts[-1]):
        return 1
    return next(filter(has_as_many_as, counts[:-1]), counts[-1])


def _loss(rows: torch.Tensor) -> float:
    """Add up rows in float32, and return the largest error as a fraction of its sum."""
    step = math.ceil(rows.numel() / max(_MAX_TERMS_ADDED, rows.shape[1]))
    terms = rows[::step].nan_to_num(0, 0, 0).numpy()
    losses = []
    with numpy.errstate(all="ignore"):
        norms = numpy.linalg.norm(terms, axis=1)
        for scale in _SCALES:
            scaled = (terms * scale).astype(numpy.float32)
            exact = scaled.sum(1, dtype=numpy.float64)
            # Where terms cancel, the error follows their size, and not the sum's.
            size = numpy.maximum(abs(exact), scale * norms)
            losses.append(abs(scaled.cumsum(1)[:, -1] - exact) / size)
    return float(numpy.nan_to_num(losses, posinf=1).max())

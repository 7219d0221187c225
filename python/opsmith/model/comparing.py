"""Tell a program's results from PyTorch's, and rounding from a wrong kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from opsmith.model.places import dtype_name
from opsmith.model.reference import Jittered, Reference, Run, Unquantized
from opsmith.model.results import SignalToNoise
from opsmith.model.trials import Trial

LEAST_TOLERANCE = {torch.float16: 1e-2, torch.bfloat16: 5e-2}

_SEEDS = 8
# The least signal to noise, in decibels, at which a difference counts as slight.
_SLIGHT_FLOAT32, _SLIGHT_HALF, _SLIGHT_QUANTIZED = 60, 25, 12
# How many times the jittered runs' error a program may have. Few elements scatter more.
_MARGIN, _MARGIN_FOR_FEW, _FEW = 2.5, 5, 100


@dataclass(frozen=True)
class Difference:
    """How results miss the tolerance."""

    words: str
    #: The position of the first call that is at fault.
    call: int
    #: Whether PyTorch differs as much from itself when it rounds otherwise.
    is_rounding: bool = False
    is_slight: bool = False


def difference(
    reference: Reference,
    trials: Sequence[Trial],
    results: Sequence[Sequence[Any]],
    tolerance: float,
) -> Difference | None:
    """Return the gravest difference between a program's results and those of the trials."""
    missed: list[tuple[int, int]] = []
    for call, (trial, actual) in enumerate(zip(trials, results, strict=True)):
        if len(actual) != len(trial.outputs):
            words = f"there are {len(actual)} results, not {len(trial.outputs)}"
            return Difference(words, call)
        for position, (got, wanted) in enumerate(_pairs(actual, trial.outputs)):
            if position in trial.unspecified:
                continue
            if fault := unlike(got, wanted):
                return Difference(f"{_name(trial, position)} {fault}", call)
            if _apart(got, wanted, tolerance).any():
                missed.append((call, position))
    if not missed:
        return None

    def pair(call: int, position: int, outputs: Any = None) -> Any:
        return _pairs(outputs or results[call], trials[call].outputs)[position]

    unexplained = missed
    for seed in range(_SEEDS):
        run = Jittered(reference.functional, seed)
        try:
            others = [run(t.inputs) for t in trials[: unexplained[-1][0] + 1]]
        except Exception:  # Other rounding can take an index out of range.
            continue
        unexplained = [
            (call, at)
            for call, at in unexplained
            if not _explains(pair(call, at, others[call])[0], *pair(call, at))
        ]
        if not unexplained:
            break
    graver = [where for where in missed if not _is_slight(reference, *pair(*where))]
    call, position = (
        [w for w in unexplained if w in graver] or unexplained or graver or missed
    )[0]
    got, wanted = pair(call, position)
    how = describe(got, wanted, _apart(got, wanted, tolerance))
    name = _name(trials[call], position)
    return Difference(f"{name} {how}", call, not unexplained, not graver)


def signal_to_noise(
    reference: Reference, trial: Trial, actual: Sequence[Any]
) -> SignalToNoise | None:
    floats = Unquantized(reference.functional)(trial.inputs)
    figures = [
        SignalToNoise(decibels(got, own), decibels(got, exact), decibels(own, exact))
        for got, own, exact in zip(actual, trial.outputs, floats, strict=True)
        if torch.is_tensor(own) and own.is_floating_point() and own.shape == exact.shape
    ]
    return min(figures, key=lambda each: each.against_float, default=None)


def allowed_noise(
    reference: Reference, trial: Trial, actual: Sequence[Any], tolerance: float
) -> dict[int, float]:
    """For the results that no tolerance holds: the root mean square error that is right.

    Another processor rounds otherwise, so this takes the jittered runs into account.
    """
    pairs = _pairs(actual, trial.outputs)
    if reference.is_random:
        again = _pairs(Run(reference.module)(trial.inputs), trial.outputs)
        return {at: math.inf for at, (a, b) in enumerate(again) if not a.equal(b)}
    missed = [at for at, pair in enumerate(pairs) if _apart(*pair, tolerance).any()]
    runs = [pairs] + [
        _pairs(Jittered(reference.functional, seed)(trial.inputs), trial.outputs)
        for seed in range(2 if missed or reference.is_quantized else 0)
    ]
    alike = [
        [run[at] for run in runs if not unlike(*run[at])] for at in range(len(pairs))
    ]
    return {
        at: _margin(own[0][1]) * max(_rms(_finite(_error(*pair))) for pair in own)
        for at, own in enumerate(alike)
        if at in missed
        or any(is_inexact(b) and _apart(a, b, tolerance).any() for a, b in own)
    } | dict.fromkeys(trial.unspecified, math.inf)


def decibels(actual: torch.Tensor, expected: torch.Tensor) -> float:
    noise, signal = _rms(_error(actual, expected)), _rms(_finite(_wide(expected)))
    if not noise or not signal or math.isinf(noise):
        return -math.inf if noise else math.inf
    return 20 * math.log10(signal / noise)


def unlike(actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    if actual.dtype != expected.dtype:
        return f"has dtype {dtype_name(actual.dtype)}, not {dtype_name(expected.dtype)}"
    return None


def describe(
    actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor
) -> str | None:
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())
    return (
        f"is wrong in {int(wrong.sum())} of {wrong.numel()} elements; at {list(index)} it "
        f"is {actual[index].item():.6g}, not {expected[index].item():.6g}"
    )


def as_reals(tensor: torch.Tensor) -> torch.Tensor:
    """A rewritten model takes and returns complex numbers as pairs."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _pairs(
    actual: Sequence[Any], expected: Sequence[Any]
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    def tensor(value: Any) -> torch.Tensor:
        is_numeric = isinstance(value, torch.Tensor | int | float)
        return as_reals(torch.as_tensor(value if is_numeric else []))

    return [(tensor(a), tensor(b)) for a, b in zip(actual, expected, strict=True)]


def _name(trial: Trial, position: int) -> str:
    return "the result" if len(trial.outputs) == 1 else f"result {position}"


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.abs().nan_to_num(0, 0, 0)


def _error(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    actual, expected = _wide(actual), _wide(expected)
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    return (actual - expected).abs().nan_to_num(math.inf, math.inf).where(~is_same, 0)


def _relative_error(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Rounding in a sum follows the size of its terms, so small results get slack."""
    if not is_inexact(expected):
        return (actual != expected).double()
    sizes = _finite(_wide(expected))
    nonzero = sizes[sizes > 0]
    if not nonzero.numel():
        return _error(actual, expected)
    # Masked scores of -1e9 would make the mean, and so the slack, hide any mistake.
    small = nonzero.kthvalue(nonzero.numel() // 100 + 1).values.item()
    slack = min(sizes.mean().item(), max(1, 100 * small))
    return _error(actual, expected) / (sizes + slack)


def _apart(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float
) -> torch.Tensor:
    if tolerance:
        tolerance = max(tolerance, LEAST_TOLERANCE.get(expected.dtype, 0))
    return _relative_error(actual, expected) > tolerance


def _rms(errors: torch.Tensor) -> float:
    return errors.square().mean().sqrt().item() if errors.numel() else 0.0


def _margin(expected: torch.Tensor) -> float:
    return _MARGIN_FOR_FEW if expected.numel() < _FEW else _MARGIN


def _explains(
    other: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor
) -> bool:
    if unlike(other, expected):
        return False
    ours, theirs = (_relative_error(each, expected) for each in (actual, other))
    if ours.isinf().any():
        return bool(theirs.isinf().any())
    theirs = _finite(theirs)
    return _rms(ours) <= _margin(expected) * _rms(theirs) and bool(
        ours.max() <= _MARGIN_FOR_FEW * theirs.max()
    )


def _is_slight(
    reference: Reference, actual: torch.Tensor, expected: torch.Tensor
) -> bool:
    if reference.is_quantized:
        is_code = expected.dtype in (torch.int8, torch.uint8)
        if not is_inexact(expected):
            return is_code and bool(_error(actual, expected).max() <= 1)
        least = _SLIGHT_QUANTIZED
    else:
        least = _SLIGHT_HALF if reference.has_halves else _SLIGHT_FLOAT32
    noise = _rms(_relative_error(actual, expected))
    return is_inexact(expected) and noise <= 10 ** (-least / 20)

"""Run a ``.pte`` file, which has no reference, on inputs that are made up."""

from collections.abc import Mapping
from typing import Any

import torch

from opsmith.model.attempt import Failure, Limits, run
from opsmith.model.results import Gap, Remedy, Verdict
from opsmith.model.trials import Trial, made_up
from opsmith.pte import Method, Value

_NUMBERS = {"Int": int, "Double": float, "Bool": bool}
_SHOWN = (
    "That shows that it loads, and that its kernels accept these dtypes and shapes. It does "
    "not show that the results are right, since a program has nothing to compare them with."
)
_ASK_THE_MODEL = Remedy(
    "none",
    "If the program takes only certain values, the made-up ones may be the cause. "
    "Inspect the .pt2 file that it was lowered from, which names the call at fault.",
)


def run_program(
    data: bytes,
    methods: Mapping[str, Method],
    limits: Limits,
) -> Verdict:
    gaps, calls, notes = [], [], []
    for name, method in methods.items():
        if any(
            not value.dtype and value.kind not in _NUMBERS for value in method.inputs
        ):
            notes.append(f"{name} was not run: it takes more than tensors and numbers.")
            continue
        # 0 suits an index, and 1 a divisor or a length.
        for whole in (0, 1):
            inputs = [_made_up(value, whole) for value in method.inputs]
            trial = Trial(f"made-up inputs to {name}", inputs, [])
            failure = run(data, method, [trial], limits)
            if not isinstance(failure, Failure) or failure.kind == "timeout":
                break
        if isinstance(failure, Failure):
            gaps.append(
                Gap(
                    "",
                    "",
                    failure.problem,
                    False,
                    (name,),
                    _ASK_THE_MODEL,
                    failure.kind,
                    symptom=failure.symptom,
                )
            )
        else:
            calls.append(trial.label)
    return Verdict(tuple(gaps), tuple(calls), (*[_SHOWN] * bool(calls), *notes))


def _made_up(value: Value, whole: int) -> Any:
    if value.dtype and value.shape is not None:
        return made_up(value.shape, getattr(torch, value.dtype), whole)
    return _NUMBERS[value.kind](whole)

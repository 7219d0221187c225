"""Store the model's program and one right call of it, as a packed self-test reads them."""

import dataclasses
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.operators import DTYPES_BY_NUMBER
from opsmith.model.attempt import Attempt
from opsmith.model.comparing import allowed_noise, as_reals, signal_to_noise
from opsmith.model.reference import Reference
from opsmith.model.signature import signature_of
from opsmith.pte import Method, Value


def keep_model(
    folder: Path,
    reference: Reference,
    done: Attempt,
    tolerance: float,
    own_kernels: Collection[str] = (),
) -> None:
    assert done.program
    method, trial, actual = done.program.method, done.trials[0], done.results[0]
    folder.mkdir(exist_ok=True)
    (folder / "model.pte").write_bytes(done.program.data)
    needs: dict[str, Any] = {
        "operators": method.operators,
        "own_kernels": sorted(own_kernels),
        "delegates": method.delegates,
        "delegation": dataclasses.asdict(done.program.delegation),
    }
    is_noisy = reference.is_quantized and not reference.is_random
    if figures := is_noisy and signal_to_noise(reference, trial, actual):
        needs["signal_to_noise"] = dataclasses.asdict(figures)
    noise = allowed_noise(reference, trial, actual, tolerance)
    try:
        keep_call(method, trial.inputs, trial.outputs, tolerance, folder, noise)
        needs["signature"] = dataclasses.asdict(signature_of(reference, method, trial))
    except (ValueError, RuntimeError) as error:  # Only `pack` has to mind.
        needs["error"] = str(error)
    (folder / "needs.json").write_text(json.dumps(needs))


def keep_call(
    method: Method,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    tolerance: float,
    folder: Path,
    noise: Mapping[int, float] | None = None,
) -> None:
    """:param noise: The root mean square error that an output may have, by its position."""
    lines = [f"tolerance {tolerance!r}"]
    lines += [
        f"noise {position} rms {rms!r}" for position, rms in (noise or {}).items()
    ]
    for position, value in enumerate(inputs):
        lines.append(_stored("input", position, value, method.inputs[position], folder))
    # A program first returns the inputs that it wrote to.
    for position, value in enumerate(outputs, len(method.outputs) - len(outputs)):
        if torch.is_tensor(value):
            declared = method.outputs[position]
            lines.append(_stored("output", position, value, declared, folder))
    (folder / "call.txt").write_text("\n".join([*lines, ""]))


def _stored(role: str, position: int, value: Any, declared: Value, folder: Path) -> str:
    if not torch.is_tensor(value):
        is_number = isinstance(value, int | float)
        kind = type(value).__name__ if is_number else "none"
        return f"{role} {position} {kind} {value + 0 if is_number else ''}"
    order = declared.dim_order or ()
    value = as_reals(value) if len(order) > value.dim() else value
    memory = value.detach().permute(order).contiguous().flatten().view(torch.uint8)
    memory.numpy().tofile(folder / f"{role}_{position}.bin")
    words = (DTYPES_BY_NUMBER.index(value.dtype), value.dim(), *value.shape, *order)
    return f"{role} {position} tensor {' '.join(map(str, words))}"

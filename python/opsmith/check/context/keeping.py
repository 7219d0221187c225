"""Store the model's program and one right call of it, as a packed self-test reads them."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.executorch import wheel_library_with
from opsmith._upstream.operators import DTYPES_BY_NUMBER
from opsmith.check.context.subject import Subject
from opsmith.pte import Method, Value


def keep_model(subject: Subject, folder: Path) -> None:
    (program,) = subject.programs
    method, trial = program.method, program.trials[0]
    assert method and trial.expected is not None
    folder.mkdir()
    shutil.copyfile(program.file, folder / "model.pte")
    outputs, tolerance = list(trial.expected.values()), subject.description.tolerance
    needs = needs_of(method, set(method.operators) - subject.session.loaded.kernels)
    try:
        keep_call(method, trial.inputs, outputs, tolerance, folder)
    except (ValueError, RuntimeError) as error:  # Only `pack` has to mind.
        needs["error"] = str(error)
    (folder / "needs.json").write_text(json.dumps(needs))


def keep_call(
    method: Method,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    tolerance: float,
    folder: Path,
) -> None:
    lines = [f"tolerance {tolerance!r}"]
    for position, value in enumerate(inputs):
        lines.append(_stored("input", position, value, method.inputs[position], folder))
    # A program first returns the inputs that it wrote to.
    for position, value in enumerate(outputs, len(method.outputs) - len(outputs)):
        if torch.is_tensor(value):
            declared = method.outputs[position]
            lines.append(_stored("output", position, value, declared, folder))
    (folder / "call.txt").write_text("\n".join([*lines, ""]))


def needs_of(method: Method, built_in: Iterable[str]) -> dict[str, Any]:
    """Return the library that has each built-in operator, the delegates and the signature."""
    libraries = {name: wheel_library_with(name) for name in sorted(built_in)}
    return {
        "operators": {
            name: found[0].name for name, found in libraries.items() if found
        },
        "delegates": sorted(set(method.delegates)),
        "inputs": list(map(str, method.inputs)),
        "outputs": list(map(str, method.outputs)),
    }


def _stored(role: str, position: int, value: Any, declared: Value, folder: Path) -> str:
    if not torch.is_tensor(value):
        is_number = isinstance(value, int | float)
        kind = type(value).__name__ if is_number else "none"
        return f"{role} {position} {kind} {value + 0 if is_number else ''}"
    order = declared.dim_order or ()
    memory = value.detach().permute(order).contiguous().flatten().view(torch.uint8)
    memory.numpy().tofile(folder / f"{role}_{position}.bin")
    words = (DTYPES_BY_NUMBER.index(value.dtype), value.dim(), *value.shape, *order)
    return f"{role} {position} tensor {' '.join(map(str, words))}"

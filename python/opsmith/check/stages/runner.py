"""The runner stage: the same programs, in a C++ executable with no Python."""

import shlex
import subprocess
import sys

import numpy as np
import torch

from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.diagnoses.linking import why_failed
from opsmith.check.faults import DoesNotApply, Fault
from opsmith.check.judging.comparing import last_outputs
from opsmith.model.results import counted


def run(subject: Subject) -> str:
    runner = subject.session.products.runner
    assert runner
    is_model = subject.description.is_model
    count = 0
    for program in subject.programs:
        # The runner starts afresh each time, so a stateful model gets its first call only.
        for trial in program.trials[: 1 if is_model else 2]:
            if not program.may_fail and trial.expected and _fits_npy(trial):
                _run_trial(subject, runner, program, trial)
                count += 1
            elif is_model:
                subject.untried.append(
                    "the model in C++ (.npy files cannot hold its call)"
                )
    if not count:
        raise DoesNotApply(
            "no call has only contiguous tensors that .npy files can hold"
        )
    return f"{counted(count, 'call')} right"


def _fits_npy(trial: Trial) -> bool:
    values = [*trial.inputs, *(trial.expected or {}).values()]
    return all(
        torch.is_tensor(v) and v.dtype != torch.bfloat16 and not v.is_complex()
        for v in values
    ) and all(tensor.is_contiguous() for tensor in trial.inputs)


def _run_trial(subject: Subject, runner: str, program: Program, trial: Trial) -> None:
    assert program.method and trial.expected
    folder = subject.session.folder
    command = [runner, str(program.file)]
    for position, tensor in enumerate(trial.inputs):
        np.save(folder / f"input-{position}.npy", tensor.numpy())
        command += ["--input", str(folder / f"input-{position}.npy")]
    outputs = [
        folder / f"output-{position}.npy"
        for position in range(len(program.method.outputs))
    ]
    for output in outputs:
        output.unlink(missing_ok=True)
        command += ["--output", str(output)]

    subject.session.attempt(f"The runner on {trial.label}", command=shlex.join(command))
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    print(result.stderr, file=sys.stderr)
    if result.returncode:
        raise why_failed(subject, runner, program, trial, result)
    if not all(output.is_file() for output in outputs):
        raise Fault(
            "runner-differs", "The runner did not write the files named by --output."
        )
    actual = last_outputs(
        [torch.from_numpy(np.load(file)) for file in outputs], trial.expected
    )
    is_random = subject.model and subject.model[0].is_random
    if fault := not is_random and subject.fault_in(actual, trial.expected, trial.call):
        raise Fault(
            "runner-differs", f"On {trial.label}, {fault}. From Python it is right."
        )

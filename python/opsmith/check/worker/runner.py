"""The runner stage: the same programs, in a C++ executable with no Python."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from opsmith.check.worker.runtime import last_outputs
from opsmith.check.worker.session import DoesNotApply, Fault
from opsmith.check.worker.subject import Program, Subject, Trial
from opsmith.processes import describe_exit

_OUT_OF_MEMORY = ("MemoryAllocationFailed", "0x21")


def check_runner(subject: Subject) -> str:
    runner = subject.session.products.runner
    if not runner:
        raise DoesNotApply("no runner in opsmith.toml")
    count = 0
    for program in subject.programs:
        # The runner starts afresh each time, so a stateful model gets its first call only.
        for trial in program.trials[: 1 if program.is_model else 2]:
            if not program.may_fail and trial.expected and _fits_npy(trial):
                _run(subject, runner, program, trial)
                count += 1
    if not count:
        raise DoesNotApply(
            "no call has only contiguous tensors that .npy files can hold"
        )
    return f"{count} calls right"


def _fits_npy(trial: Trial) -> bool:
    values = [*trial.inputs, *(trial.expected or {}).values()]
    return all(
        torch.is_tensor(v) and v.dtype != torch.bfloat16 and not v.is_complex()
        for v in values
    ) and all(tensor.is_contiguous() for tensor in trial.inputs)


def _run(subject: Subject, runner: str, program: Program, trial: Trial) -> None:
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
        raise _why_failed(subject, runner, program, trial, result)
    if not all(output.is_file() for output in outputs):
        raise Fault(
            "runner-differs", "The runner did not write the files named by --output."
        )
    actual = last_outputs(
        [torch.from_numpy(np.load(file)) for file in outputs], trial.expected
    )
    if fault := subject.differs(actual, trial.expected):
        raise Fault(
            "runner-differs", f"On {trial.label}, {fault}. From Python it is right."
        )


def _why_failed(
    subject: Subject,
    runner: str,
    program: Program,
    trial: Trial,
    result: subprocess.CompletedProcess[str],
) -> Fault:
    assert program.method
    listing = subprocess.run(
        [runner, "--list"], capture_output=True, text=True, errors="replace"
    )
    if listing.returncode < 0:
        entry = "two-copies" if "Re-registering" in listing.stderr else "crash-on-load"
        return Fault(
            entry,
            f"The runner {describe_exit(listing.returncode)} before main().",
            "cmake",
        )
    if listing.returncode == 0:
        linked = set(listing.stdout.splitlines())
        for operator in program.method.operators:
            if f"kernel {operator}" not in linked:
                return _why_absent(subject, operator)
        for backend in program.method.delegates:
            if f"backend {backend}" not in linked:
                cause = f"The program delegates to {backend}, which the runner lacks."
                return Fault("missing-backend", cause)
    if any(sign in result.stderr for sign in _OUT_OF_MEMORY):
        cause = "A kernel asks for scratch memory, which Python's runtime has and the runner lacks."
        return Fault("no-scratch-memory", cause)
    how = describe_exit(result.returncode)
    return Fault(
        "runner-differs", f"On {trial.label} the runner {how}. From Python it works."
    )


def _why_absent(subject: Subject, operator: str) -> Fault:
    for library in map(Path, subject.session.products.runner_libraries):
        if operator.encode() + b"\0" in library.read_bytes():
            return Fault(
                "kernel-dropped",
                f"{library.name} has {operator} and is linked to the runner, but the "
                "linker left it out because nothing calls it by name.",
            )
    return Fault(
        "kernel-not-linked", f"The runner is linked to no library that has {operator}."
    )

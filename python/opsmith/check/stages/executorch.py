"""The executorch stage: run the programs in ExecuTorch's Python runtime."""

import copy
import re
from typing import Any

from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.diagnoses.lowering import out_schema
from opsmith.check.diagnoses.programs import why_not_loaded, why_wrong
from opsmith.check.diagnoses.signatures import executorch_mismatch
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.judging.comparing import last_outputs
from opsmith.check.variations.call import Kind

LOAD = """
from executorch.runtime import Runtime
method = Runtime.get().load_program({file!r}).load_method("forward")
"""
RUN = """
inputs, expected = data
outputs = method.execute(inputs)
assert expected is not None, "these inputs should have been refused"
torch.testing.assert_close(outputs[-len(expected):], expected)
"""
# How the runtime words a failure that a kernel reported, as opposed to threw.
_REPORTED = re.compile(r"failed with error:? 0x")


define(
    "kernel-throws",
    "executorch",
    "Log the cause, call context.fail() and return, instead of throwing.",
)


def run(subject: Subject) -> str:
    schema = out_schema(subject)
    name = f"{schema.name}.{schema.overload_name}"
    right, refused = _run_programs(subject, name, executorch_mismatch(name, schema))
    return f"{right} calls right, {refused} refused cleanly"


def _run_programs(
    subject: Subject, name: str, mismatch: Diagnosis | None
) -> tuple[int, int]:
    """Count the calls that are right, and those refused. ``name`` is the kernel's."""
    right = refused = 0
    for program in subject.programs:
        method = _load(subject, program, name)
        for trial in program.trials if method else ():
            try:
                accepted = _run_trial(subject, program, method, trial, mismatch)
            except Fault as fault:
                fault.diagnosis = mismatch or fault.diagnosis
                raise
            if mismatch:  # Right by luck: it read the wrong slots of the stack.
                raise Fault.of(mismatch)
            right, refused = right + accepted, refused + (not accepted)
    return right, refused


def _load(subject: Subject, program: Program, name: str) -> Any:
    subject.session.attempt(
        f"Loading the program for {program.label}",
        LOAD.format(file=str(program.file)),
        if_crash=Diagnosis("two-copies", "A kernel may have a built-in kernel's name."),
    )
    from executorch.runtime import Runtime

    try:
        return Runtime.get().load_program(program.file).load_method("forward")
    except RuntimeError as error:
        if program.may_fail:
            return None
        raise why_not_loaded(subject, program, name) from error


def _run_trial(
    subject: Subject,
    program: Program,
    method: Any,
    trial: Trial,
    mismatch: Diagnosis | None,
) -> bool:
    """Return whether the inputs were accepted, and raise if that went wrong."""
    kind = trial.call.kind if trial.call else Kind.SAMPLE
    subject.session.attempt(
        f"Running ExecuTorch on {trial.label}",
        LOAD.format(file=str(program.file)) + RUN,
        data=(trial.inputs, trial.expected and list(trial.expected.values())),
        if_crash=mismatch or Diagnosis("crash", role="executorch"),
    )
    try:
        outputs = list(method.execute(copy.deepcopy(trial.inputs)))
    except Exception as error:
        if not _REPORTED.search(str(error)):
            raise Fault(
                "kernel-throws",
                f"The kernel throws on {trial.label}. Python catches that, but an "
                "application, which may be built without exceptions, aborts.",
            ) from error
        if kind is not Kind.SAMPLE:
            return False
        cause = f"ExecuTorch refuses {trial.label}, which PyTorch accepts."
        raise Fault("sample-refused", cause, "executorch") from error

    if trial.expected is None:
        cause = f"ExecuTorch accepts {trial.label}, which the reference refuses."
        raise Fault("shape-unchecked", cause, "executorch")
    actual = last_outputs(outputs, trial.expected)
    if fault := subject.fault_in(actual, trial.expected, trial.call):
        raise why_wrong(subject, program, trial, actual, f"On {trial.label}, {fault}.")
    return True

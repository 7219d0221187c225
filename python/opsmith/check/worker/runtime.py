"""The executorch stage: run the programs in ExecuTorch's Python runtime."""

import copy
import difflib
import re
from typing import Any

from opsmith.check.worker import signatures
from opsmith.check.worker.calls import Kind
from opsmith.check.worker.comparing import Outputs
from opsmith.check.worker.lowering import out_schema
from opsmith.check.worker.session import Diagnosis, DoesNotApply, Fault
from opsmith.check.worker.subject import Program, Subject, Trial
from opsmith.pte.needs import compare_with_runtime

_LOAD = """
from executorch.runtime import Runtime
method = Runtime.get().load_program({file!r}).load_method("forward")
"""
_RUN = """
inputs, expected = data
outputs = method.execute(inputs)
assert expected is not None, "these inputs should have been refused"
torch.testing.assert_close(outputs[-len(expected):], expected)
"""
# How the runtime words a failure that a kernel reported, as opposed to threw.
_REPORTED = re.compile(r"failed with error:? 0x")
_ENTRY_FOR_VARIATION = {
    Kind.DTYPE: "dtype-unchecked",
    Kind.STRIDES: "strides-ignored",
    Kind.MISMATCH: "shape-unchecked",
}


def check_executorch(subject: Subject) -> str:
    if not subject.description.executorch:
        raise DoesNotApply("no ExecuTorch library in opsmith.toml")
    schema = out_schema(subject)
    name = f"{schema.name}.{schema.overload_name}"
    mismatch = signatures.executorch_mismatch(name, schema)
    right = refused = 0
    for program in subject.programs:
        method = _load(subject, program, name)
        for trial in program.trials if method else ():
            try:
                accepted = _run(subject, program, method, trial, mismatch)
            except Fault as fault:
                fault.diagnosis = mismatch or fault.diagnosis
                raise
            if mismatch:  # Right by luck: it read the wrong slots of the stack.
                raise Fault.of(mismatch)
            right, refused = right + accepted, refused + (not accepted)
    return f"{right} calls right, {refused} refused cleanly"


def _load(subject: Subject, program: Program, name: str) -> Any:
    subject.session.attempt(
        f"Loading the program for {program.label}",
        _LOAD.format(file=str(program.file)),
        if_crash=Diagnosis("two-copies", "A kernel may have a built-in kernel's name."),
    )
    from executorch.runtime import Runtime

    try:
        return Runtime.get().load_program(program.file).load_method("forward")
    except RuntimeError as error:
        if program.may_fail:
            return None
        raise _why_not_loaded(subject, program, name) from error


def _why_not_loaded(subject: Subject, program: Program, name: str) -> Fault:
    assert program.method
    lacks = compare_with_runtime({"forward": program.method})
    if lacks.missing_backends:
        cause = f"The Python runtime has no backend {lacks.missing_backends[0]}."
        return Fault("missing-backend", cause)
    if not lacks.missing_kernels:
        return Fault(
            "lowering-error",
            f"The runtime cannot load the program for {program.label}.",
        )
    missing = name if name in lacks.missing_kernels else lacks.missing_kernels[0]
    if missing in subject.own_kernels:
        cause = f"{missing} is registered only for other dtypes or dim orders."
        return Fault("missing-kernel", cause, "executorch")
    unused = subject.own_kernels - set(program.method.operators)
    if close := difflib.get_close_matches(
        missing, unused, n=1, cutoff=0 if missing == name else 0.7
    ):
        cause = f"The program calls {missing}, and the library registers {close[0]}."
        return Fault("kernel-name", cause)
    return Fault("missing-kernel", f"No library registers a kernel for {missing}.")


def _run(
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
        _LOAD.format(file=str(program.file)) + _RUN,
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
    if fault := subject.differs(actual, trial.expected):
        raise _why_wrong(subject, program, trial, actual, f"On {trial.label}, {fault}.")
    return True


def last_outputs(outputs: list[Any], expected: Outputs) -> Outputs:
    """A program returns the inputs that it mutated before its results."""
    return dict(zip(expected, outputs[-len(expected) :], strict=False))


def _why_wrong(
    subject: Subject, program: Program, trial: Trial, actual: Outputs, cause: str
) -> Fault:
    assert program.method and trial.expected
    if trial.call and trial.call.kind in _ENTRY_FOR_VARIATION:
        return Fault(_ENTRY_FOR_VARIATION[trial.call.kind], cause, "executorch")
    planned = last_outputs(list(program.method.outputs), trial.expected)
    for name, output in actual.items():
        shape = getattr(output, "shape", None)
        if shape == planned[name].shape and shape != getattr(
            trial.expected[name], "shape", None
        ):
            return Fault(
                "output-not-resized",
                f"{cause} That is the largest shape that was planned.",
            )
    if not program.is_model:
        hint = subject.swap_hint(trial.call, actual) if trial.call else ""
        return Fault("binding-differs", f"{cause} In PyTorch it is right.{hint}")
    functional = program.exported.run_decompositions({})
    written = list(functional.graph_signature.buffers_to_mutate.values())
    if written and not program.has_initial_state:
        return Fault(
            "buffer-not-initialized",
            f"{cause} The model writes to the buffer {written[0]}, and the program does "
            "not store its initial value.",
        )
    return Fault(
        "lowering-error", f"{cause} The operator alone is right, so look at the rest."
    )

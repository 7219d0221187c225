"""The compile stage: the operator is right under torch.compile."""

import functools

import torch

from opsmith._upstream.tracing import (
    lacks_fake_kernel,
    lighten_inductor,
    operator_at_fault,
)
from opsmith.check.context.subject import Subject
from opsmith.check.faults import UNKNOWN, Diagnosis, Fault, define
from opsmith.check.judging.comparing import Outputs, Tolerance
from opsmith.check.judging.verdict import fault_in
from opsmith.check.stages.gradients import gradients, gradients_if_any
from opsmith.check.variations.call import Call

_COMPILE = """
compiled = torch.compile(lambda *a, **k: op(*a, **k), fullgraph=True)
torch.testing.assert_close(compiled(*copy.deepcopy(args), **kwargs), op(*args, **kwargs))
"""
_BACKWARD = """
args = [a.requires_grad_() if torch.is_tensor(a) and a.is_floating_point() else a for a in args]
result = torch.compile(lambda *a, **k: op(*a, **k), fullgraph=True)(*args, **kwargs)
(result if torch.is_tensor(result) else result[0]).sum().backward()
"""
# It traces as Inductor does, and spares the C++ compiler's minutes on other operators.
TRACING = "aot_eager"
_TRACEABLE = "Use only operators that have fake kernels in it, and read no values."
_RETURNS_AN_ARGUMENT = Diagnosis(
    "tracing-error",
    "The schema returns an argument, or a view of one, and torch.compile takes no such "
    "custom operator.",
    "torch",
    "Return nothing or a new tensor. A Python function around it can return the argument.",
)

define(
    "tracing-error",
    "model",
    "Keep control flow independent of tensors' values, and dynamic_shapes in line "
    "with what the model accepts.",
)


def run(subject: Subject) -> str:
    sample = subject.samples[0]
    subject.attempt("Compiling a call on", sample, _COMPILE)
    blame = Diagnosis(
        "tracing-error", "torch.compile cannot handle the operator.", "fake", UNKNOWN
    )
    if any(result.alias_info for result in subject.schema.returns):
        blame = _RETURNS_AN_ARGUMENT
    with subject.session.blaming(blame):
        actual = run_compiled(subject, sample)
    if fault := subject.fault_in(
        actual, subject.run(subject.reference, sample), sample
    ):
        raise Fault("undeclared-mutation", f"Under torch.compile, {fault}.")
    done = ["with Inductor, in one graph"]
    if subject.exploration.is_interpreted:
        subject.untried.append("compiling the Triton kernel (it needs a GPU)")
    if subject.differentiable:
        _compile_backward(subject, sample)
        done.append("its backward pass")
    return "; ".join(done)


def _compile_backward(subject: Subject, sample: Call) -> None:
    subject.attempt("Compiling the backward pass on", sample, _BACKWARD)
    operator, names = subject.session.operator, subject.differentiable
    compiled = torch.compile(
        lambda *a, **k: operator(*a, **k), fullgraph=True, backend=TRACING
    )
    try:
        actual = gradients(compiled, sample, names)
    except Exception as error:
        cause = "The backward pass works eagerly, and torch.compile cannot trace it."
        raise why_not_traced(
            error, Fault("tracing-error", cause, "gradient", _TRACEABLE)
        ) from error
    derivative = functools.partial(gradients_if_any, operator, names=names)
    expected = gradients(operator, sample, names)
    tolerance = Tolerance(subject.description.tolerance, is_shared=True)
    if fault := fault_in(actual, expected, sample, derivative, tolerance):
        raise Fault("wrong-gradient", f"Under torch.compile, {fault}.")


def why_not_traced(error: BaseException, otherwise: Fault) -> Fault:
    link: BaseException | None = error
    while link:
        if (operator := operator_at_fault(link)) and lacks_fake_kernel(operator, link):
            cause = f"It calls {operator.name()}, which has no fake kernel."
            return Fault("no-fake-kernel", f"{otherwise.diagnosis.cause} {cause}")
        link = link.__cause__ or link.__context__
    return otherwise


def run_compiled(subject: Subject, call: Call) -> Outputs:
    lighten_inductor()
    torch.compiler.reset()  # Or each operator would count as a recompilation.
    operator = subject.session.operator
    return subject.run(
        torch.compile(lambda *a, **k: operator(*a, **k), fullgraph=True), call
    )

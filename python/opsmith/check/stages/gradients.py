"""The gradients stage: the operator's derivative is its reference's."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

from opsmith._upstream.operators import has_kernel
from opsmith.check.context.session import summary
from opsmith.check.context.subject import Subject
from opsmith.check.diagnoses.registering import in_a_line
from opsmith.check.faults import Diagnosis, DoesNotApply, Fault, define
from opsmith.check.judging.comparing import Outputs, Tolerance, flattened
from opsmith.check.judging.verdict import fault_in
from opsmith.check.variations.call import Call
from opsmith.project.layout import REGISTRATIONS

define(
    "no-gradient",
    "gradient",
    "Add one with torch.library.register_autograd. If the operator is only for "
    "inference, say `gradients = false` in opsmith.toml.",
    REGISTRATIONS,
)
define(
    "wrong-gradient",
    "gradient",
    "Return the reference's derivative for each argument, in order.",
)


_GRADIENTS = """
leaves = [a.requires_grad_() for a in args if torch.is_tensor(a) and a.is_floating_point()]
def gradients(result):
    total = sum(r.sum() for r in (result if isinstance(result, tuple) else [result]))
    return torch.autograd.grad(total, leaves, allow_unused=True)
torch.testing.assert_close(
    gradients(op(*args, **kwargs)), gradients(reference(*args, *kwargs.values()))
)
"""


def run(subject: Subject) -> str:
    session, wanted = subject.session, subject.description.gradients
    if not wanted:
        raise DoesNotApply(
            "PyTorch allows none for an operator that mutates"
            if subject.schema.is_mutable
            else "switched off in opsmith.toml"
        )
    if not subject.description.reference:
        raise DoesNotApply("no reference to differentiate")
    if isinstance(wanted, list) and (
        unknown := set(wanted) - subject.samples[0].values.keys()
    ):
        cause = f"opsmith.toml asks for the gradient of {unknown.pop()}, which is no argument."
        raise Fault("bad-sample", cause, "description")
    keys = ("Autograd", "AutogradCPU", "CompositeImplicitAutograd")
    is_registered = has_kernel(session.kernel_operator, *keys)

    checked: dict[str, None] = {}
    reason = ""
    for sample in subject.samples:
        names = [
            name
            for name, tensor in sample.tensors.items()
            if tensor.is_floating_point()
            and (wanted is True or name.partition("[")[0] in wanted)
            and not _is_beside_none(sample, name)
        ]
        if not names:
            continue
        subject.attempt(
            "Differentiating", sample, _GRADIENTS, Diagnosis("crash", role="gradient")
        )
        try:
            expected = gradients(subject.reference, sample, names)
        except RuntimeError as error:
            reason = f" ({in_a_line(summary(error))})"
            continue  # There is nothing to compare with.
        if not is_registered:
            raise _no_gradient(subject, sample, names)
        try:
            actual = gradients(session.operator, sample, names)
        except Exception as error:
            if isinstance(error, NotImplementedError) or "no autograd formula" in str(
                error
            ):
                raise DoesNotApply(
                    "the operator refuses backward; the reference has a gradient, and "
                    "torch.library.register_autograd would add one"
                ) from None
            raise _why_backward_fails(subject, sample, error) from error
        derivative = functools.partial(gradients_if_any, subject.reference, names=names)
        # The weights of the results are no inputs, so nothing shows where they cancel.
        tolerance = Tolerance(subject.description.tolerance, is_shared=True)
        if fault := fault_in(actual, expected, sample, derivative, tolerance):
            raise Fault("wrong-gradient", f"On {sample.label}, {fault}.")
        checked |= dict.fromkeys(names)
        if sample is subject.samples[0]:
            subject.differentiable = names
    if not checked:
        raise DoesNotApply(f"the reference has no gradient{reason}")
    return f"for {', '.join(checked)}"


def _is_beside_none(sample: Call, name: str) -> bool:
    """PyTorch does not differentiate by the tensors of a list that also holds None."""
    value = sample.values[name.partition("[")[0]]
    return isinstance(value, list) and any(item is None for item in value)


def _why_backward_fails(subject: Subject, sample: Call, error: Exception) -> Fault:
    arguments = [a.name for a in subject.schema.arguments if not a.kwarg_only]
    # PyTorch's counts include an argument of its own.
    if counts := re.search(r"gradients \(expected (\d+), got (\d+)", str(error)):
        returned = len(arguments) - int(counts[1]) + int(counts[2])
        return Fault(
            "wrong-gradient",
            f"backward returns {returned} value{'s' * (returned != 1)}, and should return "
            f"{len(arguments)}: one for each of {', '.join(arguments)}.",
            fix="Return None for each argument that has no gradient.",
        )
    if (
        wrong := re.search(r"invalid gradient at index (\d+) - (.*)", str(error))
    ) and int(wrong[1]) < len(sample.tensors):
        name = list(sample.tensors)[int(wrong[1])]
        cause = (
            f"backward returns a gradient for {name} that does not fit it: {wrong[2]}."
        )
        return Fault("wrong-gradient", cause)
    cause = f"The backward pass fails on {sample.label}: {in_a_line(summary(error))}"
    return Fault("wrong-gradient", cause, fix="Change backward so that it runs.")


def _no_gradient(subject: Subject, sample: Call, names: list[str]) -> Fault:
    fault = Fault(
        "no-gradient",
        "The operator has no autograd kernel. PyTorch only warns, and then treats it as "
        "a constant, so training gets wrong gradients.",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            gradients(subject.session.operator, sample, names)
        except Exception as error:
            fault.__cause__ = error
    return fault


def gradients_if_any(
    function: Callable[..., Any], call: Call, names: list[str]
) -> Outputs | None:
    try:
        return gradients(function, call, names)
    except Exception:
        return None


def gradients(function: Callable[..., Any], sample: Call, names: list[str]) -> Outputs:
    leaves = {name: sample.tensors[name].clone().requires_grad_() for name in names}
    call = sample.mapped(lambda name, tensor: leaves.get(name, tensor).clone())
    results = [
        result
        for result in flattened(function(*call.args, **call.kwargs))
        if isinstance(result, torch.Tensor) and result.is_floating_point()
    ]
    # Random weights, since a plain sum would hide a gradient that is misplaced.
    generator = torch.Generator().manual_seed(0)
    loss = sum((r * torch.randn(r.shape, generator=generator)).sum() for r in results)
    found = torch.autograd.grad(
        torch.as_tensor(loss), list(leaves.values()), materialize_grads=True
    )
    return {f"the gradient of {name}": g for name, g in zip(names, found, strict=True)}

"""The fake, gradients and compile stages: what PyTorch needs beyond a kernel."""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from opsmith import torch_internals
from opsmith.check.worker.calls import Call, dtype_name
from opsmith.check.worker.comparing import Outputs, flattened, named
from opsmith.check.worker.session import Diagnosis, DoesNotApply, Fault
from opsmith.check.worker.subject import Subject

_OPCHECK = "torch.library.opcheck(op, args, kwargs)"
_COMPILE = """
compiled = torch.compile(lambda *a, **k: op(*a, **k), fullgraph=True)
torch.testing.assert_close(compiled(*copy.deepcopy(args), **kwargs), op(*args, **kwargs))
"""
_GRADIENTS = """
leaves = [a.requires_grad_() for a in args if torch.is_tensor(a) and a.is_floating_point()]
def gradients(result):
    total = sum(r.sum() for r in (result if isinstance(result, tuple) else [result]))
    return torch.autograd.grad(total, leaves, allow_unused=True)
torch.testing.assert_close(
    gradients(op(*args, **kwargs)), gradients(reference(*args, *kwargs.values()))
)
"""


def check_fake(subject: Subject) -> str:
    session = subject.session
    if not torch_internals.has_fake_kernel(session.kernel_operator):
        subject.attempt("Tracing", subject.samples[0], _OPCHECK)
        cause = f"{subject.description.lowers_to} has no fake kernel, so nothing can trace it."
        with session.blaming(Diagnosis("no-fake-kernel", cause)):
            _fake_results(subject, subject.samples[0])
    for call in subject.accepted:
        subject.attempt("Running the fake kernel on", call, _OPCHECK)
        with session.blaming(
            Diagnosis("fake-error", f"The fake kernel fails on {call.label}.")
        ):
            fakes = _fake_results(subject, call)
        given = call.copied()
        reals = named(flattened(session.operator(*given.args, **given.kwargs)))
        if diagnosis := _disagreement(fakes, reals, call):
            with session.blaming(diagnosis):  # For the symptom that people would meet.
                _compiled(subject, call)
            raise Fault.of(diagnosis)

    # Its tracing test is the slow one, and the compile stage traces in any case.
    for sample in subject.samples:
        subject.attempt("opcheck on", sample, _OPCHECK)
        with session.blaming(
            Diagnosis("fake-error", f"opcheck fails on {sample.label}.")
        ):
            quick = ("test_schema", "test_faketensor")
            torch.library.opcheck(
                session.operator, sample.args, sample.kwargs, test_utils=quick
            )
    return f"agrees with the kernel on {len(subject.accepted)} calls"


def _fake_results(subject: Subject, call: Call) -> list[Any]:
    with torch_internals.fake_mode() as mode:
        fake = call.mapped(lambda _, tensor: mode.from_tensor(tensor))
        return flattened(subject.session.operator(*fake.args, **fake.kwargs))


def _disagreement(fakes: list[Any], reals: Outputs, call: Call) -> Diagnosis | None:
    def differs(entry: str, what: str, fake: object, real: object) -> Diagnosis:
        return Diagnosis(
            entry,
            f"On {call.label}, the fake kernel gives {what} {fake}, and the real one {real}.",
        )

    if len(fakes) != len(reals):
        return differs("fake-shape", "a result count of", len(fakes), len(reals))
    for fake, (name, real) in zip(fakes, reals.items(), strict=True):
        if not isinstance(real, torch.Tensor):
            continue
        # A size that depends on values is a symbol, which any real size satisfies.
        sizes = zip(fake.shape, real.shape, strict=False)
        if fake.dim() != real.dim() or any(
            isinstance(f, int) and f != r for f, r in sizes
        ):
            return differs(
                "fake-shape", f"{name} the shape", list(fake.shape), list(real.shape)
            )
        if fake.dtype != real.dtype:
            dtypes = dtype_name(fake.dtype), dtype_name(real.dtype)
            return differs("fake-shape", f"{name} the dtype", *dtypes)
        strides = zip(fake.stride(), real.stride(), real.shape, strict=True)
        if real.numel() and any(
            isinstance(f, int) and f != r and n > 1 for f, r, n in strides
        ):
            return differs(
                "fake-strides", f"{name} the strides", fake.stride(), real.stride()
            )
    return None


def check_gradients(subject: Subject) -> str:
    session, wanted = subject.session, subject.description.gradients
    if not wanted:
        raise DoesNotApply("switched off in opsmith.toml")
    if isinstance(wanted, list) and (
        unknown := set(wanted) - subject.samples[0].values.keys()
    ):
        cause = f"opsmith.toml asks for the gradient of {unknown.pop()}, which is no argument."
        raise Fault("bad-sample", cause, "description")
    keys = ("Autograd", "AutogradCPU", "CompositeImplicitAutograd")
    is_registered = torch_internals.has_kernel(session.kernel_operator, *keys)

    checked: dict[str, None] = {}
    for sample in subject.samples:
        names = [
            name
            for name, tensor in sample.tensors.items()
            if tensor.is_floating_point()
            and (wanted is True or name.partition("[")[0] in wanted)
        ]
        subject.attempt(
            "Differentiating", sample, _GRADIENTS, Diagnosis("crash", role="gradient")
        )
        try:
            expected = _gradients(subject.reference, sample, names)
        except RuntimeError:
            continue  # There is nothing to compare with.
        if not is_registered:
            raise _no_gradient(subject, sample, names)
        try:
            actual = _gradients(session.operator, sample, names)
        except Exception as error:
            if isinstance(error, NotImplementedError) or "no autograd formula" in str(
                error
            ):
                raise DoesNotApply(
                    "the operator refuses backward, as it should without one"
                ) from None
            raise Fault(
                "wrong-gradient", f"The backward pass fails on {sample.label}."
            ) from error
        if fault := subject.differs(actual, expected):
            raise Fault("wrong-gradient", f"On {sample.label}, {fault}.")
        checked |= dict.fromkeys(names)
    if not checked:
        raise DoesNotApply("the reference has no gradient")
    return f"for {', '.join(checked)}"


def _no_gradient(subject: Subject, sample: Call, names: list[str]) -> Fault:
    fault = Fault(
        "no-gradient",
        "The operator has no autograd kernel. PyTorch only warns, and then treats it as "
        "a constant, so training gets wrong gradients.",
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            _gradients(subject.session.operator, sample, names)
        except Exception as error:
            fault.__cause__ = error
    return fault


def _gradients(function: Callable[..., Any], sample: Call, names: list[str]) -> Outputs:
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


def check_compile(subject: Subject) -> str:
    sample = subject.samples[0]
    subject.attempt("Compiling a call on", sample, _COMPILE)
    blame = Diagnosis(
        "tracing-error", "torch.compile cannot handle the operator.", "fake"
    )
    with subject.session.blaming(blame):
        actual = _compiled(subject, sample)
    if fault := subject.differs(actual, subject.run(subject.reference, sample)):
        raise Fault("undeclared-mutation", f"Under torch.compile, {fault}.")
    return "with Inductor, in one graph"


def _compiled(subject: Subject, call: Call) -> Outputs:
    torch_internals.lighten_inductor()
    operator = subject.session.operator
    return subject.run(
        torch.compile(lambda *a, **k: operator(*a, **k), fullgraph=True), call
    )

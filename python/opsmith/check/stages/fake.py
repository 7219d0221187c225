"""The fake stage: the fake kernel agrees with the real one."""

from typing import Any

import torch

from opsmith._upstream.operators import has_fake_kernel, has_kernel
from opsmith._upstream.tracing import fake_mode
from opsmith.check.context.subject import Subject
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.judging.comparing import Outputs, flattened, named
from opsmith.check.stages.compile import run_compiled
from opsmith.check.variations.call import VALUE_KINDS, Call, Kind
from opsmith.model.places import dtype_name
from opsmith.project.layout import REGISTRATIONS

_OPCHECK = "torch.library.opcheck(op, args, kwargs)"
_MAX_SIZES = 24

define(
    "no-fake-kernel",
    "fake",
    "Register one with torch.library.register_fake, in a module that is imported.",
    REGISTRATIONS,
)
define(
    "composite-kernel",
    "torch",
    "Give m.def() only the schema, and register the kernel for CPU in a "
    "TORCH_LIBRARY_IMPL block. Then add a fake kernel.",
)
define("fake-shape", "fake", "Return the shape and dtype that the real kernel returns.")
define(
    "fake-strides",
    "fake",
    "Return the real kernel's strides. x.new_empty(shape) is contiguous, and "
    "torch.empty_like(x) copies the strides of x.",
)
define(
    "fake-error",
    "fake",
    "Make it accept every call that the real kernel does, from shapes and dtypes "
    "alone: a fake tensor has no values.",
)


def run(subject: Subject) -> str:
    session = subject.session
    if not has_fake_kernel(session.kernel_operator):
        subject.attempt("Tracing", subject.samples[0], _OPCHECK)
        cause = f"{subject.description.lowers_to} has no fake kernel, so nothing can trace it."
        with session.blaming(Diagnosis("no-fake-kernel", cause)):
            _fake_results(subject, subject.samples[0])
    calls = _those_that_may_change_the_fake(subject.accepted)
    is_composite = has_kernel(session.kernel_operator, "CompositeImplicitAutograd")
    composite = Diagnosis(
        "composite-kernel",
        f"The kernel of {subject.description.lowers_to} has no dispatch key, which makes it "
        "composite. Tracing then runs it on tensors that have no data.",
    )
    for call in calls:
        subject.attempt("Running the fake kernel on", call, _OPCHECK)
        failure = Diagnosis("fake-error", f"The fake kernel fails on {call.label}.")
        if is_composite:
            subject.attempt("Tracing", call, _OPCHECK, composite)
        with session.blaming(
            composite if is_composite and call is calls[0] else failure
        ):
            fakes = _fake_results(subject, call)
        given = call.copied()
        reals = named(flattened(session.operator(*given.args, **given.kwargs)))
        if diagnosis := _disagreement(fakes, reals, call):
            with session.blaming(diagnosis):  # For the symptom that people would meet.
                run_compiled(subject, call)
            raise Fault.of(diagnosis)

    # Its tracing test is the slow one, and the compile stage traces in any case.
    for sample in filter(_suits_opcheck, subject.samples):
        subject.attempt("opcheck on", sample, _OPCHECK)
        with session.blaming(
            Diagnosis("fake-error", f"opcheck fails on {sample.label}.")
        ):
            quick = ("test_schema", "test_faketensor")
            torch.library.opcheck(
                session.operator, sample.args, sample.kwargs, test_utils=quick
            )
    return f"agrees with the kernel on {len(calls)} calls"


def _those_that_may_change_the_fake(accepted: list[Call]) -> list[Call]:
    """It sees no values, and a few sizes stand for the rest."""
    unseen = {Kind.ALIGNMENT, Kind.ALIASING, Kind.INTEGERS, *VALUE_KINDS}
    calls = [call for call in accepted if not call.kinds & unseen]
    resized = [call for call in calls if call.kind is Kind.SIZES]
    left_out = set(resized[_MAX_SIZES:]) - set(resized[::8])
    return [call for call in calls if call not in left_out]


def _suits_opcheck(sample: Call) -> bool:
    """Its schema test cannot take a device, nor look through a wrapper without tensors."""
    has_device = any(isinstance(v, torch.device) for v in sample.values.values())
    return bool(sample.tensors) and not has_device


def _fake_results(subject: Subject, call: Call) -> list[Any]:
    with fake_mode() as mode:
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

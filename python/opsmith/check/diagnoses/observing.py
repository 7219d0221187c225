"""Make one call of the operator, and say what was seen. causes.py finds out why."""

import enum
import hashlib
import textwrap
from dataclasses import dataclass
from typing import Any

import torch

from opsmith._upstream import interpreting
from opsmith._upstream.operators import (
    below_autograd,
    has_kernel,
    poisoned_allocations,
    refused_result,
)
from opsmith.check.context import memory
from opsmith.check.context.pausing import pauses
from opsmith.check.context.session import summary
from opsmith.check.context.subject import UNMETERED, Meter, Subject
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.judging.comparing import Outputs, difference, flattened, outputs_of
from opsmith.check.judging.verdict import Mismatch
from opsmith.check.variations.call import Call, Kind
from opsmith.project.lock import is_first_draft

_COMPARE = """
ours, theirs = copy.deepcopy((args, kwargs)), copy.deepcopy((args, kwargs))
result = op(*ours[0], **ours[1])
wanted = reference(*theirs[0], *theirs[1].values())
torch.testing.assert_close(result, wanted, equal_nan=True)
tensors = lambda call: [a for a in (*call[0], *call[1].values()) if torch.is_tensor(a)]
torch.testing.assert_close(tensors(ours), tensors(theirs), equal_nan=True)
"""
_GUARD = """
import ctypes
guard = ctypes.CDLL(None)
guard.opsmith_guard_arm({})
guarded = copy.deepcopy((args, kwargs))
op(*guarded[0], **guarded[1])
assert not guard.opsmith_guard_disarm(None) & 1, "it went beyond a block of memory"
"""
_CPU_KEYS = (
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)
# Where the reference raises on one of these, so must the operator. With other sizes or
# dtypes, a kernel may well be more general than its reference.
_MUST_AGREE_TO_REFUSE = (Kind.MISMATCH, Kind.ZERO_DIM, Kind.NUMBERS, Kind.INTEGERS)
_ELEMENTS_TO_RACE = 1 << 14

define(
    "no-cpu-kernel",
    "torch",
    "Register a kernel under the CPU key, with exactly the schema's name.",
)
define(
    "sample-refused",
    "kernel",
    "Let the kernel accept this call, or take it out of the samples.",
)


class Sign(enum.Enum):
    WRONG = enum.auto()
    OVERRUN = enum.auto()
    CRASH = enum.auto()
    #: It accepts what the reference refuses.
    LAX = enum.auto()
    MUTATION = enum.auto()
    ALIAS = enum.auto()


@dataclass(frozen=True)
class Outcome:
    #: Whether the reference took the call, and whether the operator did.
    is_valid: bool
    is_accepted: bool = False
    #: What went wrong, and the same in words.
    sign: Sign | None = None
    words: str = ""
    #: What the reference raised, or the process's last words.
    symptom: str = ""
    mismatch: Mismatch | None = None
    #: Of the outputs, in an experiment.
    digest: bytes = b""
    #: Of its largest input or output, if it went wrong.
    elements: int = 0
    #: That of the process, if it crashed.
    status: int = 0

    @property
    def is_right(self) -> bool:
        return self.is_valid and self.is_accepted and not self.sign


def observe(
    subject: Subject,
    call: Call,
    fill: memory.Fill | None = None,
    *,
    if_valid: bool = False,
    if_crash: Diagnosis | None = None,
    meter: Meter = UNMETERED,
) -> Outcome:
    """:param fill: Makes it an experiment, whose outputs can be compared with another's."""
    if torch.get_num_threads() != call.threads:
        torch.set_num_threads(call.threads)
    expected = subject.announced_reference(call, meter)
    is_valid, error = expected is not None, subject.last_refusal
    if if_valid and not is_valid:
        return Outcome(is_valid)
    announce(subject, call, if_crash=if_crash)
    result, refusal = None, None
    may_race = call.threads > 1 and (fill or call.elements >= _ELEMENTS_TO_RACE)
    pausing = pauses(is_on=bool(may_race))
    with memory.guard_zones(fill, at_the_start=_fences_the_start(call)) as watch:
        given = call.copied()
        try:
            with below_autograd(), poisoned_allocations(not fill), pausing, meter:
                result = subject.session.core_operator(*given.args, **given.kwargs)
        except Exception as raised:
            refusal = raised
    actual = outputs_of(given, result)
    symptom = summary(error) if error and not is_valid else ""

    def seen(sign: Sign, words: str, mismatch: Mismatch | None = None) -> Outcome:
        digest = _digest(actual) if fill and mismatch else b""
        elements = max(
            [call.elements, *(torch.as_tensor(t).numel() for t in actual.values())]
        )
        return Outcome(
            is_valid, not refusal, sign, words, symptom, mismatch, digest, elements
        )

    if watch.overrun:
        how = watch.overrun.describe({**actual, **given.tensors})
        return seen(Sign.OVERRUN, f"the kernel {how}")
    result = refused_result(refusal) if refusal and call.is_sample else result
    if refusal and result is None:
        if call.is_sample:
            raise _why_refused(subject, call, refusal) from refusal
        return Outcome(is_valid)
    if effect := _undeclared_effect(subject, call, given, flattened(result)):
        return seen(*effect)
    if refusal:
        raise _why_refused(subject, call, refusal) from refusal
    if expected is None:
        if call.kind in _MUST_AGREE_TO_REFUSE and not _is_arithmetic(error):
            return seen(Sign.LAX, "the operator returns a result")
        return Outcome(is_valid, is_accepted=True)
    if fault := subject.fault_in(actual, expected, call):
        assert isinstance(fault, Mismatch)
        hint = subject.swap_hint(call, actual) if call.is_sample and not fill else ""
        return seen(Sign.WRONG, f"{fault}{hint}", fault)
    return Outcome(is_valid, is_accepted=True)


def announce(
    subject: Subject,
    call: Call,
    sign: Sign | None = None,
    if_crash: Diagnosis | None = None,
    *,
    is_erratic: bool = False,
) -> None:
    """Make the call the one that the reproducer shows."""
    is_guarded = sign is Sign.OVERRUN
    script = _GUARD.format(_fences_the_start(call)) if is_guarded else _COMPARE
    if is_erratic:
        script = f"for _ in range(60):{textwrap.indent(script, '    ')}"
    subject.attempt(
        "Calling the operator on", call, script, if_crash, is_guarded=is_guarded
    )


def _fences_the_start(call: Call) -> bool:
    """The end matters more, and a size or a number is what moves it."""
    return bool(call.kinds & {Kind.RANK, Kind.LARGE, Kind.TINY})


def _digest(outputs: Outputs) -> bytes:
    digest = hashlib.sha256()
    for output in map(torch.as_tensor, outputs.values()):
        flat = output.detach().flatten().clone(memory_format=torch.contiguous_format)
        if flat.is_floating_point():  # NaNs differ in their bits.
            flat = flat.where(~flat.isnan(), torch.nan)
        digest.update(flat.view(torch.uint8).numpy().data)
    return digest.digest()


def _is_arithmetic(error: Exception | None) -> bool:
    """Python raises for 1 / 0.0 and sqrt(-1), where C++ rightly gives inf and NaN."""
    is_domain_error = isinstance(error, ValueError) and "math domain" in str(error)
    is_float_division = isinstance(error, ZeroDivisionError) and "integer" not in str(
        error
    )
    return is_domain_error or is_float_division or isinstance(error, OverflowError)


def _why_refused(subject: Subject, call: Call, refusal: Exception) -> Fault:
    if not has_kernel(subject.session.kernel_operator, *_CPU_KEYS):
        name = subject.description.lowers_to
        return Fault("no-cpu-kernel", f"{name} has a schema and no CPU kernel.")
    description = subject.description
    kernel = description.file_for("kernel")
    if description.twin and is_first_draft(description.folder, kernel):
        cause = f"The kernel of {description.operator} is not written yet."
        fix = f"Write plan() and compute() in {kernel}."
        return Fault("sample-refused", cause, fix=fix)
    if interpreting.was_needed(refusal):
        return Fault(
            "no-cpu-kernel",
            "A Triton kernel runs on the CPU only in Triton's interpreter.",
            fix="Run `TRITON_INTERPRET=1 opsmith check`. Your module would set it too late.",
        )
    if isinstance(refusal, NotImplementedError) and not call.tensors:
        return Fault(
            "no-cpu-kernel",
            f"The dispatcher picks a kernel by a call's tensors, and sees none in {call.label}. "
            "It does not look into a list of lists.",
            fix="Register the kernel for CompositeExplicitAutograd, or pass a plain tensor.",
        )
    return Fault("sample-refused", f"The operator refuses {call.label}.")


def _undeclared_effect(
    subject: Subject, call: Call, given: Call, results: list[Any]
) -> tuple[Sign, str] | None:
    written = {_memory(t) for name, t in given.tensors.items() if call.is_mutated(name)}
    returned = {_memory(result) for result in filter(torch.is_tensor, results)} - {0}
    for name, after in given.tensors.items():
        before = call.tensors[name]
        is_same = _memory(after) in written or torch.equal(after, before)
        if not is_same and difference({name: after}, {name: before}, 0):
            return Sign.MUTATION, f"the operator writes to {name}"
        if _memory(after) in returned and not any(
            result.alias_info for result in subject.schema.returns
        ):
            return Sign.ALIAS, f"a result shares its memory with {name}"
    return None


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()

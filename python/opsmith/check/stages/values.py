"""The values stage: the operator against its reference, on samples and variations."""

from dataclasses import replace

import torch

from opsmith._upstream.operators import find_operator, schema_of
from opsmith.check.context import memory
from opsmith.check.context.subject import REFERENCE_SCRIPT, Subject
from opsmith.check.diagnoses import repeating
from opsmith.check.diagnoses.causes import look_into_crash
from opsmith.check.diagnoses.exploring import Exploration
from opsmith.check.diagnoses.signatures import torch_mismatch
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.variations.call import THREADS, Call, Kind

_OTHER_THREADS = (1, 2, 7, 2)

define(
    "autograd-recursion",
    "torch",
    "Put `at::AutoDispatchBelowADInplaceOrView guard;` before the autograd kernel "
    "calls the operator again, or use torch.library.register_autograd.",
)


def run(subject: Subject) -> str:
    samples, description = subject.samples, subject.description
    if description.twin:
        subject.session.prelude.append(f"op = {description.twin.in_python}")
    if subject.suspect:
        look_into_crash(subject, subject.suspect)
        return "it did not crash again"
    for sample in samples if description.reference else ():
        _require_valid(subject, sample)
    usual = torch.get_num_threads()
    subject.exploration = exploration = Exploration(subject)
    _try_samples(subject, exploration)
    exploration.vary_and_search()
    _repeat(subject, exploration)
    torch.set_num_threads(usual)
    _call_through_autograd(subject, samples[0])
    subject.untried += description.skip
    exploration.note_limits()
    return exploration.summary()


def _require_valid(subject: Subject, sample: Call) -> None:
    reference = subject.reference
    blame = Diagnosis(
        "bad-sample", f"The reference fails on {sample.label}.", "reference"
    )
    subject.attempt("The reference on", sample, REFERENCE_SCRIPT, blame)
    with subject.session.blaming(blame):
        subject.run(reference, sample)


def _try_samples(subject: Subject, exploration: Exploration) -> None:
    bound = subject.description.bound_as or subject.description.lowers_to
    mismatch = torch_mismatch(
        subject.session.products.torch, schema_of(find_operator(str(bound)))
    )
    for sample in subject.samples:
        try:
            exploration.make(sample, if_crash=mismatch)
        except Fault as fault:
            fault.diagnosis = mismatch or _about_the_kernel_that_ran(subject, fault)
            raise


def _about_the_kernel_that_ran(subject: Subject, fault: Fault) -> Diagnosis:
    description = subject.description
    if description.operator.namespace != "aten" or description.twin:
        return fault.diagnosis
    return Diagnosis(
        "bad-sample",
        f"{fault.diagnosis.cause} In PyTorch, {description.operator} runs PyTorch's own "
        "kernel, and not yours.",
        "reference",
        "Make the reference and the samples agree with PyTorch's operator.",
    )


def _repeat(subject: Subject, exploration: Exploration) -> None:
    skip = subject.description.skip
    if exploration.is_interpreted:  # What those would find is the interpreter's own.
        subject.untried.append("threads and leaks (Triton is interpreted)")
        return
    if "threads" not in skip:
        busiest = exploration.for_repeating()
        for threads in _OTHER_THREADS:
            other = busiest.named(
                Kind.THREADS, f"{threads} thread{'s' * (threads > 1)}"
            )
            exploration.make(replace(other, threads=threads), is_drawn=True)
        torch.set_num_threads(THREADS)
        repeating.require_thread_safe(subject, busiest)
    if not memory.IS_GUARDED:
        subject.untried.append("guard zones and leaks (they need glibc and a compiler)")
    elif "leaks" not in skip:
        for call in exploration.for_leaks():
            repeating.require_no_leak(subject, call)


def _call_through_autograd(subject: Subject, sample: Call) -> None:
    """Every call so far skipped autograd, so a failure here is that kernel's."""
    cause = "It works with autograd skipped, so its autograd kernel is calling itself."
    subject.attempt(
        "A plain call on",
        sample,
        "op(*args, **kwargs)",
        Diagnosis("autograd-recursion", cause),
    )
    try:
        actual = subject.run(subject.session.operator, sample)
    except RecursionError as error:
        raise Fault(
            "autograd-recursion", f"A plain call never ends. {cause}"
        ) from error
    except Exception as error:
        raise Fault(
            "wrong-gradient", "The autograd kernel fails in the forward pass."
        ) from error
    expected = subject.run(subject.reference, sample)
    if fault := subject.fault_in(actual, expected, sample):
        raise Fault("wrong-gradient", f"Through the autograd kernel, {fault}.")

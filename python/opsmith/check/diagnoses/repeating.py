"""Faults that only repeated calls show: races, and memory that is never freed."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from opsmith._upstream.operators import below_autograd
from opsmith.check.context import memory
from opsmith.check.context.pausing import pauses
from opsmith.check.context.subject import Subject
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.judging.comparing import Outputs, outputs_of
from opsmith.check.variations.call import Call
from opsmith.check.variations.shrinking import shrink, spelled

_ROUNDS_AT_ONCE = 6
_CALLS_IN_WINDOW = 16
_WINDOWS = 4
_TRIES_TO_SHRINK = 30
# The smallest block that malloc gives.
_LEAST_BLOCK = 32

_AT_ONCE = """
from concurrent.futures import ThreadPoolExecutor
halved = [a / 2 if torch.is_tensor(a) and a.is_floating_point() else a for a in args]
call = lambda values: op(*copy.deepcopy(values), **kwargs)
calls = [args, halved] * 20
torch.testing.assert_close(list(ThreadPoolExecutor(2).map(call, calls)), list(map(call, calls)))
"""
_LEAK = """
import resource
for _ in range(4):
    for _ in range(50_000):
        op(*args, **kwargs)
    print("peak memory:", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""

define(
    "memory-leak",
    "kernel",
    "Free what the kernel allocates, on every path, or let it take scratch memory.",
)


def require_thread_safe(subject: Subject, call: Call) -> None:
    # With the same inputs, two callers would write the same things to what they share.
    other = call.mapped(lambda _, t: t / 2 if t.is_floating_point() else t)
    if not any(tensor.is_floating_point() for tensor in call.tensors.values()):
        other = call.mapped(lambda _, t: t.flip(0) if t.dim() else t)
    calls = [call, other if subject.announced_reference(other) else call]
    subject.attempt("Two threads calling it on", call, _AT_ONCE, Diagnosis("data-race"))
    try:
        alone = [_run(subject, each) for each in calls]
    except Exception:
        return  # It is free to refuse a variation.
    start = threading.Barrier(len(calls))

    def repeat(each: Call) -> list[Outputs]:
        torch.set_num_threads(1)
        copies = [each.copied() for _ in range(_ROUNDS_AT_ONCE)]
        start.wait()
        with pauses():
            return [_run(subject, copy, is_copy=True) for copy in copies]

    usual = torch.get_num_threads()
    failure = Diagnosis("data-race", "It fails when two threads call it at once.")
    with ThreadPoolExecutor(len(calls)) as pool, subject.session.blaming(failure):
        together = list(pool.map(repeat, calls))
    torch.set_num_threads(usual)
    for each, expected, found in zip(calls, alone, together, strict=True):
        for actual in found:
            if fault := subject.fault_in(actual, expected, each):
                cause = f"On {call.label}, when two threads call it at once, {fault}."
                raise Fault("data-race", f"{cause} Called alone, it is right.")


def leaked_bytes(subject: Subject, call: Call) -> int:
    """Return the least that the heap grew by for each call, over several windows."""
    subject.attempt("Repeating the call on", call, _LEAK)
    given, growths = call.copied(), []
    gc.collect(1)  # Older garbage, freed in the first window, would hide a small leak.
    for _ in range(_WINDOWS):
        before = memory.heap_bytes()
        for _ in range(_CALLS_IN_WINDOW):
            _run(subject, given.copied() if call.mutated else given, is_copy=True)
        gc.collect(1)
        growths.append((memory.heap_bytes() - before) // _CALLS_IN_WINDOW)
        if growths[-1] < _LEAST_BLOCK // 2:
            return 0
    return min(growths)


def require_no_leak(subject: Subject, call: Call) -> None:
    texts = [value for value in call.values.values() if isinstance(value, str)]
    # PyTorch's stable ABI leaks these, unless a generated binding frees them.
    upstream = sum(2 * _LEAST_BLOCK + 16 + len(text.encode()) for text in texts)
    if leaked_bytes(subject, call) <= upstream:
        return

    def leaks(smaller: Call) -> bool:
        try:
            return leaked_bytes(subject, smaller) > upstream
        except Exception:  # It is free to refuse a variation.
            return False

    smallest = shrink(call, leaks, _TRIES_TO_SHRINK)
    # A cache that was still filling has stopped by now.
    if (leaked := leaked_bytes(subject, call)) <= upstream:
        return
    cause = f"The heap grows by about {leaked} bytes with each call on {call.label}."
    fault = Fault("memory-leak", cause)
    fault.smallest = spelled(smallest)
    raise fault


def _run(subject: Subject, call: Call, *, is_copy: bool = False) -> Outputs:
    given = call if is_copy else call.copied()
    with below_autograd():
        result = subject.session.core_operator(*given.args, **given.kwargs)
    return outputs_of(given, result)

"""The huge stage: one call with more than 2³¹ elements, where a 32-bit offset overflows.

Its rows repeat, and so must its results. So the reference sees only the first few.
"""

import math
import mmap
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from filelock import FileLock

from opsmith._upstream.operators import below_autograd
from opsmith.check.context.memory import limited_to
from opsmith.check.context.session import summary
from opsmith.check.context.subject import Subject
from opsmith.check.deep.tiling import repeated_rows
from opsmith.check.faults import Diagnosis, DoesNotApply, Fault, define
from opsmith.check.judging.comparing import Outputs, outputs_of
from opsmith.check.search.points import Point
from opsmith.check.search.searching import Search
from opsmith.check.search.surveying import repeats_along
from opsmith.check.variations.call import Call
from opsmith.system.memory import free_bytes
from opsmith.system.paths import cache_dir

_ELEMENTS = 1 << 31
_BLOCK_ELEMENTS = 1 << 22
# Odd, so that an offset that wraps around meets other values.
_WIDE, _ROWS = 67, 3
# So that the call ends within a minute or two.
_MAX_STEPS_OF_AN_ELEMENT = 100
_SCRIPT = """
args, kwargs, places, times = data
grow = lambda place, t: t.repeat(times, *[1] * (t.dim() - 1)) if place in places else t
big = op(*(grow(*each) for each in enumerate(args)), **{k: grow(k, v) for k, v in kwargs.items()})
small = op(*args, **kwargs)
for many, few in zip(*([r] if torch.is_tensor(r) else r for r in (big, small))):
    torch.testing.assert_close(many[-len(few) :], few)
"""

define(
    "too-many-elements",
    "kernel",
    "Use int64_t for sizes, offsets and counters, or refuse such a call in plan(). If it "
    'cannot occur, add "huge" to `skip` in opsmith.toml.',
)


@dataclass(frozen=True)
class _Plan:
    #: A call that is small enough for the reference.
    call: Call
    #: Its tensors that grow, and how many times.
    names: frozenset[str]
    times: int
    #: How many of those copies fill a whole number of pages.
    in_block: int
    bytes_written: int


def run(subject: Subject) -> str:
    if {"huge", "sizes"} & set(subject.description.skip):
        raise DoesNotApply("opsmith.toml skips it")
    if sys.platform != "linux":
        raise DoesNotApply("it needs Linux")
    plans = list(_plans(subject, subject.exploration.search))
    if not plans:
        raise DoesNotApply("it is too slow, or its rows are not independent")
    # Two at once would each count on the same memory.
    with FileLock(cache_dir() / "checks" / "huge.lock"):
        room = free_bytes() // 2
        plan = next((plan for plan in plans if plan.bytes_written <= room), None)
        if not plan:
            least = min(plan.bytes_written for plan in plans) / 1e9
            raise DoesNotApply(f"its results need {least:.0f} GB of spare memory")
        return _call(subject, plan, room)


def _plans(subject: Subject, search: Search) -> Iterator[_Plan]:
    """The sample's own dtypes come first. Narrower ones need less memory."""
    space = search.spaces[0]
    for axis in space.sizes:
        names = frozenset(slot.name for slot in axis.multiples)
        # Long rows are quicker, if the work allows them.
        rows = [a for a in space.sizes[-1:] if not a.followers]
        last = {a: min(max(_WIDE // a.unit, 1), a.longest) for a in rows}
        for others in (last, {}):
            probe = Point(space, {**others, axis: _WIDE})
            elements = max(math.prod(probe.shapes[name]) for name in names)
            is_quick = probe.steps - space.steps <= _MAX_STEPS_OF_AN_ELEMENT * elements
            if is_quick and repeats_along(search.spending, probe, axis):
                for dtypes in space.dtypes:
                    point = Point(space, {**others, axis: _ROWS}, dtypes=dtypes)
                    yield from _plan(subject, point.call(), names)
                return


def _plan(subject: Subject, call: Call, names: frozenset[str]) -> Iterator[_Plan]:
    outputs = subject.announced_reference(call)
    if outputs and not call.mutated and all("[" not in name for name in names):
        elements = max(call.tensors[name].numel() for name in names)
        in_block = mmap.PAGESIZE * max(_BLOCK_ELEMENTS // elements // mmap.PAGESIZE, 1)
        times = in_block * (_ELEMENTS // (elements * in_block) + 2)
        written = times * sum(tensor.nbytes for tensor in outputs.values())
        yield _Plan(call, names, times, in_block, written)


def _call(subject: Subject, plan: _Plan, room: int) -> str:
    call, names, in_block = plan.call, plan.names, plan.in_block
    elements = max(call.tensors[name].numel() for name in names)

    def grow(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name not in names:
            return tensor
        block = tensor.repeat(in_block, *[1] * (tensor.dim() - 1))
        return repeated_rows(block, plan.times // in_block)

    huge, expected = call.mapped(grow), subject.run(subject.reference, call)
    label = f"{call.label}, repeated to {huge.elements:,} elements"
    places = [
        name if name in call.keyword_only else place
        for place, name in enumerate(call.values)
        if name in names
    ]
    subject.session.attempt(
        f"Calling the operator on {label},",
        _SCRIPT,
        data=(call.args, call.kwargs, places, plan.times),
        if_crash=Diagnosis("too-many-elements", "On fewer rows it is right."),
    )
    try:
        # Scratch memory may grow with the call too.
        with limited_to(room), below_autograd():
            result = subject.session.core_operator(*huge.args, **huge.kwargs)
    except Exception as refusal:
        raise DoesNotApply(f"it refuses: {summary(refusal)}") from None
    actual = outputs_of(huge, result)
    for place, part in _unlike_the_first(actual, plan.times):
        if fault := subject.fault_in(part, expected, call):
            where = f"in the copy that starts at element {place * elements:,}"
            cause = f"On {label}, {where}, {fault}. On fewer rows it is right."
            raise Fault("too-many-elements", cause)
    return f"right on {huge.elements:,} elements"


def _unlike_the_first(actual: Outputs, times: int) -> Iterator[tuple[int, Outputs]]:
    """Yield the results for the first copy of the rows, and for some that differ from it."""
    copies = {name: tensor.unflatten(0, (times, -1)) for name, tensor in actual.items()}
    yield 0, {name: copy[0] for name, copy in copies.items()}
    step = max(_BLOCK_ELEMENTS // max(copy[0].numel() for copy in copies.values()), 1)
    for start in range(0, times, step):
        for copy in copies.values():
            some = copy[start : start + step]
            if not some.equal(copy[:1].expand(some.shape)):
                errors = (some.double() - copy[0]).abs().nan_to_num(torch.inf)
                worst = start + int(errors.flatten(1).amax(1).argmax())
                yield worst, {name: each[worst] for name, each in copies.items()}

"""Spend a budget of calls and elements: first on how far each axis goes, then at random."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch

from opsmith.check.search import patterns
from opsmith.check.search.axes import (
    Axis,
    Lengths,
    Slot,
    find_axes,
    find_followers,
    settled,
    slots_of,
)
from opsmith.check.search.drawing import Drawing
from opsmith.check.search.patterns import Pattern
from opsmith.check.search.points import Point, Space
from opsmith.check.variations.call import Call, Kind
from opsmith.check.variations.elements import planted

#: A call is charged for its largest tensor, or for its work at this rate if that is more.
STEPS_OF_AN_ELEMENT = 32

# Primes, to leave a tail after any block. Each has a power of two, for kernels that need one.
_RUNGS = ((19, 16), (67, 64), (263, 256), (1031, 1024))
_PAST_A_TILE, _LONG, _PAST_16_BITS = (139, 128), (4099, 4096), (70_001, 1 << 17)
_OF_ONE_SIGN = (
    patterns.positive,
    patterns.near_five,
    patterns.near_minus_five,
    patterns.near_a_hundred,
)
_16_BITS = {torch.float16, torch.bfloat16}
# The shares of the budget that are kept for random calls.
_CALLS_FOR_DRAWING, _ELEMENTS_FOR_DRAWING = 0.5, 0.25
_SAMPLES_IN_FULL = 2
# How many times its even share of the elements a random call may take.
_LARGEST_SHARE = 32


class Result(NamedTuple):
    is_accepted: bool = False
    steps: int = 0
    #: Whether it took a branch of the kernel a new number of times, or for the first time.
    is_new: bool = False
    is_first: bool = False


class Caller(Protocol):
    def make(self, call: Call, *, if_valid: bool, is_drawn: bool) -> Result | None:
        """Make the call, and raise if it goes wrong. None means that it was not made."""

    def reference(self, call: Call) -> dict[str, Any] | None: ...


@dataclass
class Allowance:
    calls: float
    elements: float

    def __bool__(self) -> bool:
        return self.calls >= 1 and self.elements > 0


class Search:
    def __init__(
        self,
        spaces: Sequence[Space],
        caller: Caller,
        skipped: frozenset[Kind],
        most_elements: int,
        counts_the_kernel: bool,
    ) -> None:
        self.spaces, self._caller, self._skipped = spaces, caller, skipped
        self._most, self._counts_the_kernel = most_elements, counts_the_kernel
        self._left = Allowance(0, 0)
        self._finds: list[Point] = []
        #: The shortest lengths that the latest sample takes.
        self._thin: dict[Axis, int] = {}
        self._turns = itertools.count()
        self._drawing = Drawing(spaces, skipped, self.fits)
        self._reached: dict[Space, dict[Slot, int]] = {space: {} for space in spaces}
        #: Long enough for threads to overlap, and short enough to repeat.
        self.busiest: Point | None = None

    def start(self, allowance: Allowance) -> None:
        kept = Allowance(
            _CALLS_FOR_DRAWING * allowance.calls,
            _ELEMENTS_FOR_DRAWING * allowance.elements,
        )
        self._left = Allowance(
            allowance.calls - kept.calls, allowance.elements - kept.elements
        )
        gone_far: set[str] = set()
        for number, space in enumerate(self.spaces):
            self._survey(space, _RUNGS if number < _SAMPLES_IN_FULL else _RUNGS[:-1])
            axes = [axis for axis in space.axes if axis.longest > axis.usual]
            new = [axis for axis in axes if str(axis.slot) not in gone_far]
            self._go_far(space, axes if number < _SAMPLES_IN_FULL else new)
            gone_far.update(str(axis.slot) for axis in axes)
            if not number:
                self._go_wide(space, axes)
        self.go_on(
            Allowance(
                self._left.calls + kept.calls,
                max(self._left.elements, 0) + kept.elements,
            )
        )

    def go_on(self, allowance: Allowance) -> None:
        self._left = replace(allowance)
        # A draw may be too large to make, so their number has a limit of its own.
        for _ in range(2 * int(allowance.calls)):
            if self._left:
                point = self._drawing.draw(next(self._turns), self._finds)
                fair = _LARGEST_SHARE * self._left.elements / self._left.calls
                if self.fits(point.space, point.lengths, fair):
                    self._make(point, is_drawn=True)

    def reach(self) -> dict[str, int]:
        """The largest that each dimension and each integer has been in an accepted call."""
        found: dict[str, int] = {}
        for space, reached in self._reached.items():
            implied = {slot for axis in space.axes for slot in list(axis.multiples)[1:]}
            # An integer that is refused as it grows, such as a dimension, is not cut short.
            growing = {axis.slot for axis in space.axes if axis.measured_at}
            for slot in slots_of(space.sample):
                if slot not in implied and (slot.is_size or slot in growing):
                    size = max(slot.usual, reached.get(slot, 0))
                    found[str(slot)] = max(found.get(str(slot), 0), size)
        return found

    def fits(self, space: Space, lengths: Lengths, room: float) -> bool:
        """Even the smallest call takes some steps, so those are not held against it."""
        elements, steps = space.demands(lengths)
        steps -= space.steps * (room < self._most)
        return max(elements, steps / STEPS_OF_AN_ELEMENT) <= min(room, self._most)

    def repeats_along(self, point: Point, axis: Axis) -> bool:
        """Tell whether twice the rows give the results twice, as a batch does."""
        if not all(slot.is_size and slot.position == 0 for slot in axis.multiples):
            return False
        call, names = point.call(), {slot.name for slot in axis.multiples}
        twice = call.mapped(lambda name, t: torch.cat([t, t]) if name in names else t)
        once, again = (self._caller.reference(each) or {} for each in (call, twice))
        return (
            bool(once)
            and len(once) == len(again)
            and all(
                torch.is_tensor(a)
                and a.dim()
                and b.shape == (2 * len(a), *a.shape[1:])
                and torch.cat([a, a]).isclose(b, 1e-3, 1e-5, equal_nan=True).all()
                for a, b in zip(once.values(), again.values(), strict=True)
            )
        )

    def _make(
        self,
        point: Point,
        *,
        if_valid: bool = False,
        is_drawn: bool = False,
        steps: float = 0,
    ) -> Result:
        """:param steps: A better prediction than the point's own."""
        charge = max(point.elements, (steps or point.steps) / STEPS_OF_AN_ELEMENT)
        most = max(self._most, point.space.sample.elements)
        if not self._left or charge > min(most, self._left.elements):
            return Result()
        call = point.call()
        if call.kinds & self._skipped:
            return Result()
        result = self._caller.make(call, if_valid=if_valid, is_drawn=is_drawn)
        if result is None:
            return Result()
        self._left.calls -= 1
        self._left.elements -= max(call.elements, result.steps / STEPS_OF_AN_ELEMENT)
        if result.is_accepted:
            is_quick = self.fits(point.space, point.lengths, self._most / 64)
            self._finds += [point] * (result.is_first or (result.is_new and is_quick))
            self._note(point, call)
        return result

    def _note(self, point: Point, call: Call) -> None:
        reached = self._reached[point.space]
        for slot, size in point.slots.items():
            if slot.name in call.tensors or not slot.is_size:
                reached[slot] = max(reached.get(slot, size), size)
        is_plain = (
            call.kinds <= {Kind.SIZES}
            and point.steps <= self._most * 8
            and point.elements <= self._most / 4
        )
        if is_plain and (not self.busiest or point.steps > self.busiest.steps):
            self.busiest = point

    def _survey(self, space: Space, rungs: Sequence[tuple[int, int]]) -> None:
        """Find a sample's axes, and how the work grows along each."""
        slots = [
            slot
            for slot in slots_of(space.sample)
            if (Kind.SIZES if slot.is_size else Kind.NUMBERS) not in self._skipped
        ]
        self._find_bounds(space)

        def accepts(lengths: Lengths) -> bool:
            return self._make(Point(space, lengths), if_valid=True).is_accepted

        space.axes = find_axes(slots, accepts)
        # A length of 1 would hide how the work grows along the others.
        if accepts(shortest := {a: min(a.usual, 2) for a in space.sizes}):
            for axis, length in shortest.items():
                axis.short = length
        for axis in space.sizes:
            if axis.short > 2 and accepts({**space.short, axis: 2}):
                axis.short = 2
        space.steps = self._make(Point(space, space.short)).steps
        for axis in space.axes:
            self._climb(space, axis, rungs, accepts)
            axis.may_be_quadratic = (
                not self._counts_the_kernel
                and not self.repeats_along(Point(space, space.short), axis)
            )

    def _find_bounds(self, space: Space) -> None:
        """An index is valid up to some size or integer, and no further."""
        sample = space.sample
        for name in sorted(sample.indices):
            last = sample.tensors[name].numel() - 1

            def is_valid(index: int, name: str = name, last: int = last) -> bool:
                call = planted(sample, Kind.INTEGERS, name, index, last)
                return self._caller.reference(call) is not None

            others = [s for s in slots_of(sample) if s.name != name and s.usual > 0]
            for may_equal, slot in itertools.product((False, True), others):
                end = slot.usual + may_equal
                is_within = sample.tensors[name].max() < end
                if is_within and is_valid(end - 1) and not is_valid(end):
                    space.bounds[name] = slot, may_equal
                    break

    def _climb(
        self,
        space: Space,
        axis: Axis,
        rungs: Sequence[tuple[int, int]],
        accepts: Callable[[Lengths], bool],
    ) -> None:
        axis.longest = self._most
        others = [other for other in space.axes if other is not axis]

        def reaches(length: int) -> bool:
            point = Point(space, {**space.short, axis: length}, is_fresh=length > 100)
            result = self._make(point, if_valid=True)
            if not result.is_accepted and point.is_fresh:
                result = self._make(replace(point, is_fresh=False), if_valid=True)
            if result.is_accepted and length > max(axis.short, axis.measured_at):
                # Its followers grew too, and their work is known.
                followed = settled(point.lengths, space.axes) | {axis: axis.short}
                known = space.demands(followed)[1] if axis.followers else space.steps
                axis.measure(length, result.steps - known)
            return result.is_accepted

        def gets_room(length: int) -> bool:
            if axis.followers:
                return False
            within = lambda more: accepts({**space.short, **more})  # noqa: E731
            return find_followers(axis, length, others, within) and reaches(length)

        for prime, power in rungs:
            if not self.fits(space, {**space.short, axis: prime}, self._most):
                return  # It is the work that limits this axis.
            if not axis.takes_only_powers and (reaches(prime) or gets_room(prime)):
                continue
            if not reaches(power) and not gets_room(power):
                axis.longest = prime if axis.measured_at or axis.slot.is_size else 0
                return
            # The prime may only have been just past a limit.
            axis.takes_only_powers = axis.takes_only_powers or not reaches(
                power * 3 // 4
            )

    def _go_far(self, space: Space, axes: Sequence[Axis]) -> None:
        to_the_end = self._all(space, patterns.large_last)
        narrow = Point(space, space.short, patterns=to_the_end, is_fresh=True)
        thin = self._thin = space.short
        for axis in space.sizes if axes else ():
            if self._make(Point(space, thin | {axis: 1}), if_valid=True).is_accepted:
                thin[axis] = 1
        for axis in axes:
            # One neighbour stays longer if it can, so that a stride still matters.
            others = [other for other in space.sizes if other is not axis][-1:]
            lengths = thin | {other: other.short for other in others}
            far = lengths | {axis: _PAST_16_BITS[0] // axis.unit}
            lengths = lengths if self.fits(space, far, self._most / 4) else thin
            point = replace(narrow, lengths=lengths)
            self._stretch(point, [axis], _PAST_16_BITS, self._most * 0.6)

    def _go_wide(self, space: Space, axes: Sequence[Axis]) -> None:
        """Try what is large in two ways at once."""
        narrow = Point(space, space.short, is_fresh=True)
        for pair in itertools.combinations(axes, 2):
            point, result = self._stretch(narrow, pair, _PAST_A_TILE, self._most / 8)
            if result.is_accepted and _is_additive(point, pair, result.steps):
                self._go_far_in_both(space, pair)
        # An integer that costs nothing, such as a position, goes far beside all the rest.
        free = [
            a for a in axes if not a.slot.is_size and a.rate < 1 and not a.followers
        ]
        costly = [axis for axis in axes if axis not in free]
        far = {axis: min(_PAST_16_BITS[0], axis.longest) for axis in free}
        if len(space.sizes) > 2:
            self._stretch(narrow, space.sizes, _PAST_A_TILE, self._most / 8)
        if len(axes) > len(space.sizes):
            point = replace(narrow, lengths=space.short | far)
            self._stretch(point, costly, _PAST_A_TILE, self._most / 8)
        self._go_long_in_16_bits(space, axes)
        for axis in space.sizes[:1]:
            wide = Point(space, is_fresh=True)
            size = self._most * axis.usual * axis.unit // max(wide.elements, 1)
            # Equal values fill one counter, or one segment, to the brim.
            equal = self._all(space, patterns.uniform)
            equal |= dict.fromkeys(space.bounds, patterns.all_largest)
            for point in (wide, replace(wide, patterns=equal)):
                self._stretch(point, [axis], (size, 1 << size.bit_length()), self._most)

    def _go_far_in_both(self, space: Space, pair: Sequence[Axis]) -> None:
        """The product of two such lengths overflows 32 bits, though no tensor is that large."""
        far = {a: min(_PAST_16_BITS[a.takes_only_powers], a.longest) for a in pair}
        alone = [space.demands(self._thin | {a: n})[1] for a, n in far.items()]
        point = Point(space, self._thin | far, is_fresh=True)
        if (
            point.elements <= self._most / 4
            and sum(alone) <= self._most * STEPS_OF_AN_ELEMENT
        ):
            self._make(point, if_valid=True, steps=sum(alone))

    def _go_long_in_16_bits(self, space: Space, axes: Sequence[Axis]) -> None:
        """Terms of one sign show what a narrow accumulator loses, or that it overflows."""
        flags = [(n, v) for n, v in space.sample.values.items() if type(v) is bool]
        flips = [{name: not value} for name, value in flags[:2]]
        flips = [] if Kind.NUMBERS in self._skipped else flips
        sizes = [(axis,) for axis in axes if axis.slot.is_size]
        others = [
            *((a,) for a in axes if (a,) not in sizes),
            *itertools.combinations(space.sizes, 2),
        ]
        cards = [
            *itertools.product(sizes, _OF_ONE_SIGN, [{}, *flips]),
            *itertools.product(others, _OF_ONE_SIGN[:1], [{}]),
        ]
        halves = [d for d in space.dtypes if {*d.values()} & _16_BITS]
        for dtypes, (group, pattern, numbers) in itertools.product(halves[:2], cards):
            filled = self._all(space, pattern)
            point = Point(space, space.short, numbers, dtypes, filled, is_fresh=True)
            self._stretch(point, group, _LONG, self._most / 48 * len(group) ** 2)

    def _all(self, space: Space, pattern: Pattern) -> dict[str, Pattern]:
        floats = (n for n, t in space.sample.tensors.items() if t.is_floating_point())
        return {} if pattern.kinds & self._skipped else dict.fromkeys(floats, pattern)

    def _stretch(
        self, point: Point, axes: Sequence[Axis], sizes: tuple[int, int], room: float
    ) -> tuple[Point, Result]:
        """Give the axes one of these sizes, halved until the point fits."""
        lengths = {
            axis: min(sizes[axis.takes_only_powers] // axis.unit, axis.longest)
            for axis in axes
        }
        for halvings in range(max(sizes).bit_length()):
            halved = {axis: max(n >> halvings, 1) for axis, n in lengths.items()}
            far = replace(point, lengths={**point.lengths, **halved})
            if self.fits(far.space, far.lengths, min(room, self._left.elements)):
                if (result := self._make(far, if_valid=True)).is_accepted:
                    return far, result
                # Some operators refuse values that lack their sample's structure.
                far = replace(far, is_fresh=False, patterns={})
                return far, self._make(far, if_valid=True)
        return point, Result()


def _is_additive(point: Point, pair: Sequence[Axis], steps: int) -> bool:
    """Tell whether the work along two axes adds up, where it might have multiplied."""
    space = point.space
    if any(point.lengths[axis] * axis.unit < _PAST_A_TILE[1] for axis in pair):
        return False
    alone = (space.demands(space.short | {a: point.lengths[a]})[1] for a in pair)
    return steps - space.steps <= 2 * sum(each - space.steps for each in alone)

"""The large calls, which chance would seldom draw."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch

from opsmith.check.search import patterns
from opsmith.check.search.axes import Axis
from opsmith.check.search.patterns import Pattern
from opsmith.check.search.points import Point, Space
from opsmith.check.search.spending import STEPS_OF_AN_ELEMENT, Result, Spending
from opsmith.check.variations.call import Kind

# Each is an odd size, and a power of two for the kernels that need one.
_PAST_A_TILE, _LONG, _PAST_16_BITS = (139, 128), (4099, 4096), (70_001, 1 << 17)
_OF_ONE_SIGN = (
    patterns.positive,
    patterns.near_five,
    patterns.near_minus_five,
    patterns.near_a_hundred,
)
_16_BITS = {torch.float16, torch.bfloat16}


class Stretching:
    def __init__(self, spending: Spending, space: Space) -> None:
        self._spending, self._space = spending, space
        #: The shortest lengths that the operator takes.
        self._thin = space.short

    def go_far(self, axes: Sequence[Axis]) -> None:
        """Take each axis to its longest, alone."""
        space = self._space
        to_the_end = self._all(patterns.large_last)
        narrow = Point(space, space.short, patterns=to_the_end, is_fresh=True)
        thin = self._thin
        for axis in space.sizes if axes else ():
            if self._spending.make(
                Point(space, thin | {axis: 1}), if_valid=True
            ).is_accepted:
                thin[axis] = 1
        for axis in axes:
            # One neighbour stays longer if it can, so that a stride still matters.
            others = [other for other in space.sizes if other is not axis][-1:]
            lengths = thin | {other: other.short for other in others}
            far = lengths | {axis: _PAST_16_BITS[0] // axis.unit}
            lengths = (
                lengths
                if self._spending.fits(space, far, self._spending.most / 4)
                else thin
            )
            point = replace(narrow, lengths=lengths)
            self._stretch(point, [axis], _PAST_16_BITS, self._spending.most * 0.6)

    def go_wide(self, axes: Sequence[Axis]) -> None:
        """Try what is large in two ways at once."""
        space = self._space
        narrow = Point(space, space.short, is_fresh=True)
        for pair in itertools.combinations(axes, 2):
            point, result = self._stretch(
                narrow, pair, _PAST_A_TILE, self._spending.most / 8
            )
            if result.is_accepted and _is_additive(point, pair, result.steps):
                self._go_far_in_both(pair)
        # An integer that costs nothing, such as a position, goes far beside all the rest.
        free = [
            a for a in axes if not a.slot.is_size and a.rate < 1 and not a.followers
        ]
        costly = [axis for axis in axes if axis not in free]
        far = {axis: min(_PAST_16_BITS[0], axis.longest) for axis in free}
        if len(space.sizes) > 2:
            self._stretch(narrow, space.sizes, _PAST_A_TILE, self._spending.most / 8)
        if len(axes) > len(space.sizes):
            point = replace(narrow, lengths=space.short | far)
            self._stretch(point, costly, _PAST_A_TILE, self._spending.most / 8)
        self._go_long_in_16_bits(axes)
        for axis in space.sizes[:1]:
            wide = Point(space, is_fresh=True)
            size = self._spending.most * axis.usual * axis.unit // max(wide.elements, 1)
            # Equal values fill one counter, or one segment, to the brim.
            equal = self._all(patterns.uniform)
            equal |= dict.fromkeys(space.bounds, patterns.all_largest)
            for point in (wide, replace(wide, patterns=equal)):
                self._stretch(
                    point, [axis], (size, 1 << size.bit_length()), self._spending.most
                )

    def _go_far_in_both(self, pair: Sequence[Axis]) -> None:
        """The product of two such lengths overflows 32 bits, though no tensor is that large."""
        space = self._space
        far = {a: min(_PAST_16_BITS[a.takes_only_powers], a.longest) for a in pair}
        alone = [space.demands(self._thin | {a: n})[1] for a, n in far.items()]
        point = Point(space, self._thin | far, is_fresh=True)
        if (
            point.elements <= self._spending.most / 4
            and sum(alone) <= self._spending.most * STEPS_OF_AN_ELEMENT
        ):
            self._spending.make(point, if_valid=True, steps=sum(alone))

    def _go_long_in_16_bits(self, axes: Sequence[Axis]) -> None:
        """Terms of one sign show what a narrow accumulator loses, or that it overflows."""
        space = self._space
        flags = [(n, v) for n, v in space.sample.values.items() if type(v) is bool]
        flips = [{name: not value} for name, value in flags[:2]]
        flips = [] if Kind.NUMBERS in self._spending.skipped else flips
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
            filled = self._all(pattern)
            point = Point(space, space.short, numbers, dtypes, filled, is_fresh=True)
            self._stretch(
                point, group, _LONG, self._spending.most / 48 * len(group) ** 2
            )

    def _all(self, pattern: Pattern) -> dict[str, Pattern]:
        floats = (
            n for n, t in self._space.sample.tensors.items() if t.is_floating_point()
        )
        return (
            {}
            if pattern.kinds & self._spending.skipped
            else dict.fromkeys(floats, pattern)
        )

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
            if self._spending.fits(
                far.space, far.lengths, min(room, self._spending.left.elements)
            ):
                if (result := self._spending.make(far, if_valid=True)).is_accepted:
                    return far, result
                # Some operators refuse values that lack their sample's structure.
                far = replace(far, is_fresh=False, patterns={})
                return far, self._spending.make(far, if_valid=True)
        return point, Result()


def _is_additive(point: Point, pair: Sequence[Axis], steps: int) -> bool:
    """Tell whether the work along two axes adds up, where it might have multiplied."""
    space = point.space
    if any(point.lengths[axis] * axis.unit < _PAST_A_TILE[1] for axis in pair):
        return False
    alone = (space.demands(space.short | {a: point.lengths[a]})[1] for a in pair)
    return steps - space.steps <= 2 * sum(each - space.steps for each in alone)

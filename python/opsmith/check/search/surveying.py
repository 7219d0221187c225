"""Find out how a sample can grow, and how the work grows with it."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import torch

from opsmith.check.search.axes import (
    Axis,
    Lengths,
    find_axes,
    find_followers,
    settled,
    slots_of,
)
from opsmith.check.search.points import Point, Space
from opsmith.check.search.spending import Spending
from opsmith.check.variations.call import Kind
from opsmith.check.variations.elements import planted

#: Primes, to leave a tail after any block. Each has a power of two, for kernels that need one.
RUNGS = ((19, 16), (67, 64), (263, 256), (1031, 1024))


class Survey:
    def __init__(self, spending: Spending, space: Space) -> None:
        self._spending, self._space = spending, space

    def run(self, rungs: Sequence[tuple[int, int]], *, counts_the_kernel: bool) -> None:
        space, skipped = self._space, self._spending.skipped
        slots = [
            slot
            for slot in slots_of(space.sample)
            if (Kind.SIZES if slot.is_size else Kind.NUMBERS) not in skipped
        ]
        self._find_bounds()
        space.axes = find_axes(slots, self._accepts)
        # A length of 1 would hide how the work grows along the others.
        if self._accepts(shortest := {a: min(a.usual, 2) for a in space.sizes}):
            for axis, length in shortest.items():
                axis.short = length
        for axis in space.sizes:
            if axis.short > 2 and self._accepts({**space.short, axis: 2}):
                axis.short = 2
        space.steps = self._spending.make(Point(space, space.short)).steps
        for axis in space.axes:
            self._climb(axis, rungs)
            axis.may_be_quadratic = not counts_the_kernel and not repeats_along(
                self._spending, Point(space, space.short), axis
            )

    def _accepts(self, lengths: Lengths) -> bool:
        return self._spending.make(
            Point(self._space, lengths), if_valid=True
        ).is_accepted

    def _find_bounds(self) -> None:
        """An index is valid up to some size or integer, and no further."""
        space, sample = self._space, self._space.sample
        for name in sorted(sample.indices):
            last = sample.tensors[name].numel() - 1

            def is_valid(index: int, name: str = name, last: int = last) -> bool:
                call = planted(sample, Kind.INTEGERS, name, index, last)
                return self._spending.caller.reference(call) is not None

            others = [s for s in slots_of(sample) if s.name != name and s.usual > 0]
            for may_equal, slot in itertools.product((False, True), others):
                end = slot.usual + may_equal
                is_within = sample.tensors[name].max() < end
                if is_within and is_valid(end - 1) and not is_valid(end):
                    space.bounds[name] = slot, may_equal
                    break

    def _climb(self, axis: Axis, rungs: Sequence[tuple[int, int]]) -> None:
        space = self._space
        axis.longest = self._spending.most
        others = [other for other in space.axes if other is not axis]

        def reaches(length: int) -> bool:
            point = Point(space, {**space.short, axis: length}, is_fresh=length > 100)
            result = self._spending.make(point, if_valid=True)
            if not result.is_accepted and point.is_fresh:
                result = self._spending.make(
                    replace(point, is_fresh=False), if_valid=True
                )
            if result.is_accepted and length > max(axis.short, axis.measured_at):
                # Its followers grew too, and their work is known.
                followed = settled(point.lengths, space.axes) | {axis: axis.short}
                known = space.demands(followed)[1] if axis.followers else space.steps
                axis.measure(length, result.steps - known)
            return result.is_accepted

        def accepts(lengths: Lengths) -> bool:
            return self._accepts({**space.short, **lengths})

        def gets_room(length: int) -> bool:
            if axis.followers:
                return False
            return find_followers(axis, length, others, accepts) and reaches(length)

        for prime, power in rungs:
            if not self._spending.fits(
                space, {**space.short, axis: prime}, self._spending.most
            ):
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


def repeats_along(spending: Spending, point: Point, axis: Axis) -> bool:
    """Tell whether twice the rows give the results twice, as a batch does."""
    if not all(slot.is_size and slot.position == 0 for slot in axis.multiples):
        return False
    call, names = point.call(), {slot.name for slot in axis.multiples}
    twice = call.mapped(lambda name, t: torch.cat([t, t]) if name in names else t)
    once, again = (spending.caller.reference(each) or {} for each in (call, twice))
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

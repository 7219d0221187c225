"""Spend a budget of calls and elements: first on how far each axis goes, then at random."""

from collections.abc import Sequence
from dataclasses import replace

from opsmith.check.search.axes import slots_of
from opsmith.check.search.drawing import Drawing
from opsmith.check.search.points import Space
from opsmith.check.search.spending import Allowance, Spending
from opsmith.check.search.stretching import Stretching
from opsmith.check.search.surveying import RUNGS, Survey

# The shares of the budget that are kept for random calls.
_CALLS_FOR_DRAWING, _ELEMENTS_FOR_DRAWING = 0.5, 0.25
_SAMPLES_IN_FULL = 2
# How many times its even share of the elements a random call may take.
_LARGEST_SHARE = 32


class Search:
    def __init__(self, spaces: Sequence[Space], spending: Spending) -> None:
        self.spaces, self.spending = spaces, spending
        self._drawing = Drawing(spaces, spending.skipped, spending.fits)

    def start(self, allowance: Allowance, *, counts_the_kernel: bool) -> None:
        kept = Allowance(
            _CALLS_FOR_DRAWING * allowance.calls,
            _ELEMENTS_FOR_DRAWING * allowance.elements,
        )
        self.spending.left = Allowance(
            allowance.calls - kept.calls, allowance.elements - kept.elements
        )
        gone_far: set[str] = set()
        for number, space in enumerate(self.spaces):
            rungs = RUNGS if number < _SAMPLES_IN_FULL else RUNGS[:-1]
            Survey(self.spending, space).run(rungs, counts_the_kernel=counts_the_kernel)
            stretching = Stretching(self.spending, space)
            axes = [axis for axis in space.axes if axis.longest > axis.usual]
            new = [axis for axis in axes if str(axis.slot) not in gone_far]
            stretching.go_far(axes if number < _SAMPLES_IN_FULL else new)
            gone_far.update(str(axis.slot) for axis in axes)
            if not number:
                stretching.go_wide(axes)
        self.go_on(
            Allowance(
                self.spending.left.calls + kept.calls,
                max(self.spending.left.elements, 0) + kept.elements,
            )
        )

    def go_on(self, allowance: Allowance) -> None:
        self.spending.left = replace(allowance)
        # A draw may be too large to make, so their number has a limit of its own.
        for _ in range(2 * int(allowance.calls)):
            if self.spending.left:
                point = self._drawing.draw(self.spending.finds)
                fair = (
                    _LARGEST_SHARE
                    * self.spending.left.elements
                    / self.spending.left.calls
                )
                is_fair = self.spending.fits(point.space, point.lengths, fair)
                if is_fair and self.spending.make(point, is_drawn=True).is_first:
                    self._drawing.follow(point)

    def reach(self) -> dict[str, int]:
        """The largest that each dimension and each integer has been in an accepted call."""
        found: dict[str, int] = {}
        for space in self.spaces:
            reached = self.spending.reached.get(space, {})
            implied = {slot for axis in space.axes for slot in list(axis.multiples)[1:]}
            # An integer that is refused as it grows, such as a dimension, is not cut short.
            growing = {axis.slot for axis in space.axes if axis.measured_at}
            for slot in slots_of(space.sample):
                if slot not in implied and (slot.is_size or slot in growing):
                    size = max(slot.usual, reached.get(slot, 0))
                    found[str(slot)] = max(found.get(str(slot), 0), size)
        return found

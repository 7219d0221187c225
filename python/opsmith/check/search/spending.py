"""Make the search's calls while the budget lasts, and keep what they showed."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from opsmith.check.search.axes import Lengths, Slot
from opsmith.check.search.points import Point, Space
from opsmith.check.variations.call import Call, Kind

#: A call is charged for its largest tensor, or for its work at this rate if that is more.
STEPS_OF_AN_ELEMENT = 32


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


class Spending:
    def __init__(self, caller: Caller, skipped: frozenset[Kind], most: int) -> None:
        """:param most: The elements that one call may have."""
        self.caller, self.skipped, self.most = caller, skipped, most
        self.left = Allowance(0, 0)
        #: The points that reached something new in the kernel.
        self.finds: list[Point] = []
        #: The largest value that each slot has had in an accepted call.
        self.reached: dict[Space, dict[Slot, int]] = {}
        #: Long enough for threads to overlap, and short enough to repeat.
        self.busiest: Point | None = None

    def fits(self, space: Space, lengths: Lengths, room: float) -> bool:
        """Even the smallest call takes some steps, so those are not held against it."""
        elements, steps = space.demands(lengths)
        steps -= space.steps * (room < self.most)
        return max(elements, steps / STEPS_OF_AN_ELEMENT) <= min(room, self.most)

    def make(
        self,
        point: Point,
        *,
        if_valid: bool = False,
        is_drawn: bool = False,
        steps: float = 0,
    ) -> Result:
        """:param steps: A better prediction than the point's own."""
        charge = max(point.elements, (steps or point.steps) / STEPS_OF_AN_ELEMENT)
        most = max(self.most, point.space.sample.elements)
        if not self.left or charge > min(most, self.left.elements):
            return Result()
        call = point.call()
        if call.kinds & self.skipped:
            return Result()
        result = self.caller.make(call, if_valid=if_valid, is_drawn=is_drawn)
        if result is None:
            return Result()
        self.left.calls -= 1
        self.left.elements -= max(call.elements, result.steps / STEPS_OF_AN_ELEMENT)
        if result.is_accepted:
            is_quick = self.fits(point.space, point.lengths, self.most / 64)
            self.finds += [point] * (result.is_first or (result.is_new and is_quick))
            self._note(point, call)
        return result

    def _note(self, point: Point, call: Call) -> None:
        reached = self.reached.setdefault(point.space, {})
        for slot, size in point.slots.items():
            if slot.name in call.tensors or not slot.is_size:
                reached[slot] = max(reached.get(slot, size), size)
        is_plain = (
            call.kinds <= {Kind.SIZES}
            and point.steps <= self.most * 8
            and point.elements <= self.most / 4
        )
        if is_plain and (not self.busiest or point.steps > self.busiest.steps):
            self.busiest = point

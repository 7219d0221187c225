"""The ways in which a sample can grow. They are found by trying, since no schema has them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from opsmith.check.variations.call import Call
from opsmith.check.variations.sizes import grown

_MAX_AXES = 8
_MAX_ITEMS = 3
# Of so many equal sizes, every subset is tried.
_FEW = 4
_DOUBT = 0.02


class Slot(NamedTuple):
    """A dimension of a tensor, an integer argument, or an item of a list of them."""

    name: str
    position: int | None
    is_size: bool
    usual: int

    def __str__(self) -> str:
        place = "" if self.position is None else f"[{self.position}]"
        return f"{self.name}{'.shape' * self.is_size}{place}"


@dataclass(eq=False)
class Axis:
    """Slots that have to change together. Each holds a multiple of the axis's length."""

    multiples: dict[Slot, int]
    usual: int
    #: The length that it has while another axis is long.
    short: int = 0
    #: The longest that is worth trying.
    longest: int = 0
    takes_only_powers: bool = False
    #: The axes that have to be at least `ratio` times as long, or a multiple if that is 0.
    followers: tuple["Axis", ...] = ()
    ratio: int = 1
    #: Its part in a call's steps is ``rate * (length / short) ** power``.
    rate: float = 0
    power: float = 1
    measured_at: int = 0
    #: Whether nothing shows that the kernel's work is not the square of the length.
    may_be_quadratic: bool = False
    #: The first slot, which names the axis, and its multiple.
    slot: Slot = field(init=False)
    unit: int = field(init=False)

    def __post_init__(self) -> None:
        self.short = self.longest = self.usual
        self.slot, self.unit = next(iter(self.multiples.items()))
        self.rate = self.slot.is_size

    def measure(self, length: int, steps: float) -> None:
        """Take note of the steps that this length adds to a short call."""
        if steps > 0 and self.measured_at and self.rate:
            growth = steps / self.rate / self.factor(self.measured_at)
            self.power = max(math.log(growth, length / self.measured_at), 0) + _DOUBT
        self.rate, self.measured_at = max(steps, 0) / self.factor(length), length

    def factor(self, length: int) -> float:
        """How many times the work of the short length that is."""
        ratio = max(length / max(self.short, 1), 1)
        return math.exp(min(self.power * math.log(ratio), 99))


Lengths = Mapping[Axis, int]
#: Makes the call that has these lengths, and tells whether it is valid and accepted.
Accepts = Callable[[Lengths], bool]


def slots_of(call: Call) -> list[Slot]:
    slots = [
        Slot(name, dim, True, size)
        for name, tensor in call.tensors.items()
        for dim, size in enumerate(tensor.shape)
        if size
    ]
    for name, value in call.values.items():
        items = (
            enumerate(value[:_MAX_ITEMS]) if type(value) is list else [(None, value)]
        )
        slots += [Slot(name, at, False, n) for at, n in items if type(n) is int]
    return slots


def find_axes(slots: list[Slot], accepts: Accepts) -> list[Axis]:
    integers = [slot for slot in slots if not slot.is_size]
    axes, stuck = [], []
    for size in dict.fromkeys(slot.usual for slot in slots if slot.is_size):
        left = [slot for slot in slots if slot.is_size and slot.usual == size]
        equal = [slot for slot in integers if slot.usual == size]
        for group in _groups(left, equal):
            axis = Axis(dict.fromkeys(group, 1), size)
            if set(group) <= {*left, *integers} and accepts({axis: grown(size)}):
                axes.append(axis)
                left = [slot for slot in left if slot not in group]
                integers = [slot for slot in integers if slot not in group]
        stuck += [left] * bool(left and size > 1)

    # Such sizes are multiples of a number, or of one another, as those of packed weights are.
    for count in dict.fromkeys((1, 2, len(stuck))):
        for groups in itertools.combinations(stuck[:_FEW], count):
            together = [slot for group in groups for slot in group]
            is_free = together and all(group in stuck for group in groups)
            if is_free and (scaled := _scaled(together, accepts)):
                axes.append(scaled)
                stuck = [group for group in stuck if group not in groups]
    # Or they are at the kernel's limit.
    for group in stuck:
        axis = Axis(dict.fromkeys(group, 1), group[0].usual)
        axes += [axis] * accepts({axis: axis.usual - 1})
    axes.sort(key=lambda axis: (axis.usual * axis.unit == 1, slots.index(axis.slot)))
    return [*axes[:_MAX_AXES], *(Axis({s: 1}, s.usual) for s in integers[:_MAX_AXES])]


def find_followers(
    axis: Axis, length: int, others: list[Axis], accepts: Accepts
) -> bool:
    """See whether other axes can make room for a length, as a row can for a group."""
    sizes = [other for other in others if other.slot.is_size][-_FEW:]
    singles = ((other,) for other in reversed(others))
    for axis.followers in (*singles, *itertools.combinations(sizes, 2)):
        axis.ratio = 4
        room = dict.fromkeys(axis.followers, 4 * length * axis.unit)
        if accepts({**room, axis: length}):
            for axis.ratio in (1, 4):
                odd = dict.fromkeys(room, axis.ratio * length * axis.unit + 1)
                if accepts({**odd, axis: length}):
                    return True
            axis.ratio = 0
            return True
    axis.followers = ()
    return False


def settled(lengths: Lengths, axes: list[Axis]) -> dict[Axis, int]:
    """Lengthen the followers, as far as their leaders need."""
    found = dict(lengths)
    for axis in axes:
        value = found.get(axis, axis.usual) * axis.unit
        for follower in axis.followers if value > 0 else ():
            length = max(found.get(follower, follower.usual), 1)
            if not axis.ratio:
                step = value // math.gcd(value, follower.unit)
                found[follower] = (
                    max(length // step, min(length, 1 + length % 3)) * step
                )
            elif axis in lengths and length * follower.unit < axis.ratio * value:
                found[follower] = axis.ratio * value // follower.unit + length % 8
    return found


def _groups(sizes: list[Slot], integers: list[Slot]) -> Iterator[list[Slot]]:
    """Yield what might change together, the smallest sets first."""
    counts = range(1, len(sizes) + 1) if len(sizes) <= _FEW else (1, len(sizes))
    for count in counts:
        yield from map(list, itertools.combinations(sizes, count))
    if integers:
        yield from ([*sizes, one] for one in integers)
        yield [*sizes, *integers]


def _scaled(slots: list[Slot], accepts: Accepts) -> Axis | None:
    """Find the finest steps in which these sizes can grow in proportion."""
    common = math.gcd(*(slot.usual for slot in slots))

    def in_steps(count: int) -> Axis:
        return Axis({slot: slot.usual // count for slot in slots}, count)

    if not accepts({(doubling := in_steps(1)): 2}):
        return None
    finer = (in_steps(n) for n in range(min(common, 64), 1, -1) if not common % n)
    return next((axis for axis in finer if accepts({axis: axis.usual + 1})), doubling)

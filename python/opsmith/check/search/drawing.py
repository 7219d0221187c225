"""Draw points at random, so that every size, pattern and dtype still gets its turn."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import torch

from opsmith.check.search import patterns
from opsmith.check.search.axes import Axis, Lengths
from opsmith.check.search.patterns import Pattern
from opsmith.check.search.points import Point, Space
from opsmith.check.variations.call import THREADS, Kind
from opsmith.check.variations.order import has_no_ties

#: Both sides of each vector width and likely block size.
EDGES = (
    *((1 << n) + step for n in range(3, 9) for step in (-1, 0, 1)),
    512,
    1024,
    1025,
)

# How many elements a call may have. Most mistakes show in a small one.
_ROOMS = (*[1 << 8] * 6, *[1 << 10] * 10, *[1 << 12] * 10, *[1 << 14] * 5, 1 << 16)
_REDRAWS = 2
_MAX_TENSORS = 3
# What the other tensors hold, beside the one that a pattern is for.
_BESIDE = (
    patterns.large,
    patterns.zeros,
    patterns.ones,
    patterns.positive,
    *[None] * 5,
)


class Drawing:
    def __init__(
        self,
        spaces: Sequence[Space],
        skipped: frozenset[Kind],
        fits: Callable[[Space, Lengths, int], bool],
    ) -> None:
        """:param fits: Whether a call's work is no more than that of so many elements."""
        self._spaces, self._skipped, self._fits = spaces, skipped, fits
        self._random = Random(0)
        whole = [int(n) for n in spaces[0].constants if n == int(n) and n > 2]
        self._own = [n + step for n in whole for step in (1, 0, n + 1, -1)]
        self._neighbours: list[Point] = []
        self._turns = itertools.count()
        self._by_size, self._by_values = self._size_cards(), self._value_cards()

    def draw(self, finds: Sequence[Point]) -> Point:
        """:param finds: The points that reached something new in the kernel."""
        if self._neighbours and self._random.random() < 0.4:
            return self._neighbours.pop()
        turn = next(self._turns)
        if turn % 8 in (0, 3, 5):
            return next(self._by_size)
        if turn % 8 in (1, 2, 4, 6):
            return next(self._by_values)
        # The later finds are the rarer ones.
        parent = self._random.choice(finds[-32:] or [self._anywhere()])
        for _ in range(self._random.choice((1, 2))):
            parent = self._mutated(parent)
        return parent

    def follow(self, point: Point) -> None:
        """A new branch may hide others, so try soon what lies around the point that took it."""
        space, room = point.space, 16 * max(point.elements, 1 << 10)
        for axis in space.axes:
            length = point.lengths.get(axis, axis.usual)
            for longer in (2 * length + 1, length + 8, length + 65):
                lengths = {**point.lengths, axis: self._allowed(axis, longer)}
                if axis.longest > axis.usual and self._fits(space, lengths, room):
                    self._neighbours.append(replace(point, lengths=lengths))
        self._neighbours += (self._mutated(point) for _ in range(4))

    def _size_cards(self) -> Iterator[Point]:
        """Each axis at each of the kernel's own numbers, and then at each edge."""
        for space in itertools.cycle(self._spaces):
            axes = [axis for axis in space.axes if axis.longest > axis.usual]
            for sizes in (self._own, EDGES):
                cards = list(itertools.product(axes, dict.fromkeys(sizes)))
                self._random.shuffle(cards)
                for axis, size in cards:
                    length = self._allowed(axis, -(-size // axis.unit))
                    if self._fits(space, space.short | {axis: length}, 4 * max(_ROOMS)):
                        yield self._anywhere(space, {axis: length})
            yield self._anywhere(space)

    def _value_cards(self) -> Iterator[Point]:
        """Each pattern in each dtype, for one tensor after another."""
        for place in itertools.cycle([0, None, *range(1, _MAX_TENSORS)]):
            first = self._spaces[0]
            cards = [
                (dtypes, pattern, beside)
                for dtypes in range(len(first.dtypes))
                for pattern in [*patterns.FOR_FLOATS, *patterns.FOR_INTEGERS]
                for beside in self._companions(pattern, place)
            ]
            self._random.shuffle(cards)
            for dtypes, pattern, beside in cards:
                typed = Point(first, dtypes=first.dtypes[dtypes])
                count = len(_fillable(typed, pattern in patterns.FOR_FLOATS))
                if count <= (1 if place is None else place):
                    continue
                point = self._anywhere()
                own = point.space.dtypes
                point = replace(point, dtypes=own[dtypes % len(own)])
                if (filled := self._filled(point, pattern, place, beside)).patterns:
                    yield filled
            yield self._anywhere()

    def _companions(self, pattern: Pattern, place: int | None) -> list[Pattern | None]:
        """A factor that seems too small to matter does, beside a large one."""
        if pattern in (patterns.shuffled, patterns.lengths, patterns.masked_out):
            return [None] * 3
        if pattern is patterns.halves:
            return [patterns.ones] * 3
        is_small = pattern in (patterns.tiny, patterns.subnormal) and place is not None
        return [None, *[patterns.large] * 2 * is_small]

    def _anywhere(
        self, space: Space | None = None, given: dict[Axis, int] | None = None
    ) -> Point:
        random = self._random
        space = space or random.choice(self._spaces)
        layouts = (k for k in (Kind.STRIDES, Kind.ALIGNMENT) if self._chance(k, 0.04))
        has_other_threads = self._chance(Kind.THREADS, 0.06)
        return Point(
            space,
            self._lengths(space, given or {}),
            numbers={
                name: random.choice(values)
                for name, values in space.numbers.items()
                if random.random() < (0.5 if type(values[0]) is bool else 0.3)
            },
            dtypes=random.choice([{}, *space.dtypes]),
            is_fresh=random.random() < 0.8,
            is_stacked=self._chance(Kind.RANK, 0.04),
            layout=next(layouts, None),
            threads=random.choice((1, 2, 7)) if has_other_threads else THREADS,
            seed=random.getrandbits(31),
        )

    def _lengths(self, space: Space, given: dict[Axis, int]) -> dict[Axis, int]:
        """Lengthen the axes in some order, each as far as those before it leave room."""
        lengths, room = space.short | given, self._random.choice(_ROOMS)
        room = max(room, 4 * space.demands(lengths)[0]) if given else room
        axes = [axis for axis in space.axes if axis not in given]
        for axis in self._random.sample(axes, len(axes)):
            is_varied = axis.slot.is_size or (
                axis.longest > axis.usual and self._random.random() < 0.4
            )
            for _ in range(_REDRAWS * is_varied):
                longer = lengths | {axis: self._length(axis)}
                if self._fits(space, longer, room):
                    lengths = longer
                    break
        return lengths

    def _length(self, axis: Axis) -> int:
        random = self._random
        match random.randrange(5):
            case 0:
                return max(axis.usual, 1)
            case 1:
                is_empty = random.random() < 0.1
                return 0 if is_empty else self._allowed(axis, random.randint(1, 9))
            case 2:
                size = random.choice(EDGES)
            case 3:
                size = random.choice(self._own or EDGES)
            case _:
                size = int(2 ** random.uniform(2, 17 if axis.rate < 1 else 13))
        return self._allowed(axis, -(-size // axis.unit))

    def _allowed(self, axis: Axis, length: int) -> int:
        if length > axis.longest:
            length = self._random.randint(1, max(axis.longest, 1))
        return (
            1 << max(length, 1).bit_length() - 1 if axis.takes_only_powers else length
        )

    def _filled(
        self, point: Point, pattern: Pattern, place: int | None, beside: Pattern | None
    ) -> Point:
        """:param place: Of the tensor that gets the pattern. None stands for all."""
        is_for_floats = pattern in patterns.FOR_FLOATS
        names = _fillable(point, is_for_floats)
        if pattern is patterns.shuffled:
            # Offsets, which may equal their bound, need order.
            names = [n for n, (_, is_end) in point.space.bounds.items() if not is_end]
        # An empty sum times infinity is 0 or NaN, by the order of the two.
        has_empty = any(0 in shape for shape in point.shapes.values())
        if not names or (place or 0) >= len(names) or has_empty:
            return point
        chosen: dict[str, Pattern | None] = dict.fromkeys(names, pattern)
        others = [n for n in names if place is not None and n != names[place]]
        if beside is patterns.large and others:
            chosen |= dict.fromkeys(others, patterns.zeros)
            chosen[self._random.choice(others[:1] * 2 + others)] = beside
        else:
            usual = patterns.few_levels if pattern.is_exact else None
            choices = _BESIDE if is_for_floats and not usual else (usual,)
            chosen |= {name: beside or self._random.choice(choices) for name in others}
        if not is_for_floats and self._random.random() < 0.5:
            chosen |= dict.fromkeys(_fillable(point, True), patterns.positive)
        numbers = dict(point.numbers)
        for name, value in point.space.sample.values.items():
            is_free = type(value) is float and pattern.is_exact
            if is_free and self._chance(Kind.NUMBERS, 0.7):
                numbers[name] = self._random.choice((1.0, 1.0, 0.5))
        allowed = {n: p for n, p in chosen.items() if p and not p.kinds & self._skipped}
        return replace(point, patterns=allowed, numbers=numbers)

    def _mutated(self, point: Point) -> Point:
        random, other = self._random, self._anywhere(point.space)
        gene = random.choice(("lengths", "lengths", "numbers", "dtypes", "patterns"))
        if gene == "patterns":
            pattern = random.choice([*patterns.FOR_FLOATS, *patterns.FOR_INTEGERS])
            return self._filled(point, pattern, random.choice((0, 1, None)), None)
        changes: dict[str, Any] = {gene: getattr(other, gene), "seed": other.seed}
        if gene == "lengths" and point.space.axes:
            axis = random.choice(point.space.axes)
            changes[gene] = {**point.lengths, axis: self._length(axis)}
        if gene == "dtypes":  # A pattern is for floats or for integers.
            changes["patterns"] = {}
        changed = replace(point, **changes)
        return changed if self._fits(point.space, changed.lengths, 1 << 13) else other

    def _chance(self, kind: Kind, share: float) -> bool:
        return self._random.random() < share and kind not in self._skipped


def _fillable(point: Point, is_for_floats: bool) -> list[str]:
    def suits(name: str, tensor: torch.Tensor) -> bool:
        dtype = point.dtypes.get(name, tensor.dtype)
        if is_for_floats or dtype.is_floating_point or dtype.is_complex:
            return is_for_floats and dtype.is_floating_point
        # If the data are integers without ties, they may be meant to have none, as keys are.
        is_data = name == next(iter(tensors))
        is_narrow = dtype.itemsize < 4 and dtype != torch.bool
        return is_narrow or not is_data or not has_no_ties(tensor)

    tensors = point.space.sample.tensors
    return [name for name, tensor in tensors.items() if suits(name, tensor)]

"""A point is a call as the search sees it: a few choices, from which the tensors follow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random
from typing import Any

import torch

from opsmith.check.search.axes import Axis, Lengths, Slot, settled
from opsmith.check.search.patterns import Dice, Pattern, shuffled
from opsmith.check.variations import strides
from opsmith.check.variations.call import THREADS, Call, Kind, seeded
from opsmith.check.variations.dtypes import converted
from opsmith.check.variations.order import has_no_ties, is_sorted
from opsmith.check.variations.sizes import repeated, stretched
from opsmith.model.places import dtype_name

# Where the work cannot be counted, the square of a length is taken to be this many steps.
_STEPS_OF_A_SQUARE = 1 / 256


@dataclass(eq=False)
class Space:
    """All that can be made of one sample."""

    sample: Call
    #: The numbers in the kernel's source.
    constants: Sequence[float]
    axes: list[Axis] = field(default_factory=list)
    #: Other values that the operator has accepted, for each argument.
    numbers: dict[str, list[Any]] = field(default_factory=dict)
    #: Each has the tensors whose dtype differs from the sample's.
    dtypes: list[dict[str, torch.dtype]] = field(default_factory=lambda: [{}])
    #: For a tensor of indices, the slot that limits them, and whether they may equal it.
    bounds: dict[str, tuple[Slot, bool]] = field(default_factory=dict)
    #: Those of a call in which each axis is short.
    steps: float = 0

    @property
    def sizes(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.slot.is_size]

    @property
    def short(self) -> dict[Axis, int]:
        return {axis: axis.short for axis in self.sizes}

    def shapes(self, lengths: Lengths) -> dict[str, list[int]]:
        shapes = {name: list(shape) for name, shape in self._shapes.items()}
        for axis, length in lengths.items():
            for slot, multiple in axis.multiples.items():
                if slot.is_size and slot.position is not None:
                    shapes[slot.name][slot.position] = length * multiple
        return shapes

    def demands(self, lengths: Lengths) -> tuple[int, float]:
        """Return the elements of the largest tensor, and predict the steps."""
        lengths = settled(lengths, self.axes)
        steps, product = self.steps, 1.0
        # Loops over several axes may be nested. Then the cheapest of them prices a turn.
        for axis in sorted(self.axes, key=lambda axis: -axis.rate):
            length = lengths.get(axis, axis.usual)
            product *= axis.factor(length)
            steps += axis.rate * product if length > axis.short else 0
            steps += axis.may_be_quadratic * length**2 * _STEPS_OF_A_SQUARE
        return max(map(math.prod, self.shapes(lengths).values()), default=0), steps

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(t.shape) for name, t in self.sample.tensors.items()}

    @cached_property
    def signs(self) -> dict[str, int]:
        """A tensor that has only one sign may be meant to, as a variance is."""
        return {
            name: 1 if tensor.min() >= 0 else -1
            for name, tensor in self.sample.tensors.items()
            if tensor.is_floating_point() and tensor.numel()
            if not tensor.min() < 0 < tensor.max()
        }

    @cached_property
    def sorted(self) -> set[str]:
        return {name for name, t in self.sample.tensors.items() if is_sorted(t)}

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The least and the largest value of each tensor whose values seem to be drawn."""
        finite = {
            name: tensor
            for name, tensor in self.sample.tensors.items()
            if tensor.is_floating_point() and tensor.numel() and tensor.isfinite().all()
        }
        return {
            name: (float(tensor.min()), float(tensor.max()))
            for name, tensor in finite.items()
            if not tensor.equal(tensor.round())  # Such as counts, or labels.
        }


@dataclass(frozen=True, eq=False)
class Point:
    space: Space
    lengths: Lengths = field(default_factory=dict)
    numbers: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[str, torch.dtype] = field(default_factory=dict)
    patterns: Mapping[str, Pattern] = field(default_factory=dict)
    #: Whether values are drawn anew, or repeat the sample's and so keep its structure.
    is_fresh: bool = False
    #: Whether the tensors of the highest rank get one more dimension.
    is_stacked: bool = False
    #: The kind of a layout in memory, which the seed picks.
    layout: Kind | None = None
    threads: int = THREADS
    seed: int = 0

    @cached_property
    def slots(self) -> dict[Slot, int]:
        return {
            slot: length * multiple
            for axis, length in self._lengths.items()
            for slot, multiple in axis.multiples.items()
        }

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        return self.space.shapes(self._lengths)

    @property
    def elements(self) -> int:
        return self._demands[0] << self.is_stacked

    @property
    def steps(self) -> float:
        return self._demands[1]

    def call(self) -> Call:
        sample = self.space.sample
        random, generator = Random(self.seed), seeded(self.seed)
        highest = max(map(len, self.shapes.values()), default=0)

        def fill(name: str, tensor: torch.Tensor) -> torch.Tensor:
            filled = self._filled(name, tensor, random, generator)
            is_stacked = self.is_stacked and tensor.dim() == highest
            if not is_stacked:
                return filled
            return torch.stack([filled, filled.roll(1, 0) if highest > 1 else filled])

        call = sample.with_values(self._other_values()).mapped(fill)
        words, kinds = self._changes(call)
        if words:
            listed = " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
            call = call.named(Kind.SIZES, listed)
        call = replace(call, kinds=sample.kinds | kinds, threads=self.threads)
        layouts = (
            [strides.MISALIGNED, *strides.strided_layouts(call)] if self.layout else []
        )
        layouts = [layout for layout in layouts if layout[0] is self.layout]
        return call.arranged(*random.choice(layouts)) if layouts else call

    @cached_property
    def _lengths(self) -> dict[Axis, int]:
        return settled(self.lengths, self.space.axes)

    @cached_property
    def _demands(self) -> tuple[int, float]:
        return self.space.demands(self.lengths)

    def _other_values(self) -> dict[str, Any]:
        values = dict(self.numbers)
        for slot, number in self.slots.items():
            given: Any = values.get(slot.name, self.space.sample.values.get(slot.name))
            if slot.position is None:
                values[slot.name] = number
            elif not slot.is_size and slot.position < len(given or ()):
                values[slot.name] = list(given)
                values[slot.name][slot.position] = number
        return values

    def _filled(
        self, name: str, usual: torch.Tensor, random: Random, generator: torch.Generator
    ) -> torch.Tensor:
        shape, dtype = self.shapes[name], self.dtypes.get(name, usual.dtype)
        low, high = self.space.ranges.get(name, (0, 0))
        if name in self.space.sample.indices:
            tensor = self._indices(name, usual, generator)
        elif self.is_fresh and low < 0 < high:
            tensor = torch.randn(shape, generator=generator).mul_(max(high, -low) / 2)
        elif self.is_fresh and low < high:
            tensor = torch.empty(shape).uniform_(low, high, generator=generator)
        else:
            tensor = stretched(usual, shape, generator)
        pattern = self.patterns.get(name)
        if pattern and tensor.numel():
            limits = torch.finfo(dtype if dtype.is_floating_point else torch.float32)
            sizes = [size for shape in self.shapes.values() for size in shape] or [1]
            constants = self.space.constants
            dice = Dice(random, generator, constants, limits.max, limits.tiny, sizes)
            if dtype.is_floating_point:
                wide = tensor.to(torch.promote_types(dtype, torch.float32))
                tensor = pattern.fill(wide, dice)
                if sign := self.space.signs.get(name):
                    tensor = sign * tensor.abs()
            else:
                tensor = pattern.fill(converted(tensor, dtype), dice)
        if name in self.space.sorted and pattern is not shuffled:
            tensor = tensor.sort().values
        return converted(tensor, dtype).contiguous()

    def _indices(
        self, name: str, usual: torch.Tensor, generator: torch.Generator
    ) -> torch.Tensor:
        """Spread them over all that they may point to, up to its end."""
        shape, tensor = self.shapes[name], repeated(usual, self.shapes[name])
        if name not in self.space.bounds:
            return tensor
        slot, may_equal = self.space.bounds[name]
        bound, count = self.slots.get(slot, slot.usual), tensor.numel()
        if may_equal or bound < 1 or not count:
            return (tensor.long() * bound // slot.usual).to(usual.dtype)
        if has_no_ties(usual) and count <= bound:
            drawn = torch.randperm(bound, generator=generator)[:count]
        else:
            drawn = torch.randint(bound, (count,), generator=generator)
        drawn[drawn.argmax()] = bound - 1
        # A negative one may mean "none".
        return drawn.view(shape).to(usual.dtype).where(tensor >= 0, tensor)

    def _changes(self, call: Call) -> tuple[list[str], set[Kind]]:
        changes: list[tuple[str, frozenset[Kind] | set[Kind]]] = [
            (f"{axis.slot}={length * axis.unit}", {Kind.SIZES})
            for axis, length in self._lengths.items()
            if axis.slot.is_size and length != axis.usual
        ]
        changes += [
            (f"{name}={value!r}", {Kind.NUMBERS})
            for name, value in self._other_values().items()
            if value is None or value != self.space.sample.values[name]
        ]
        changes += [("one more dimension", {Kind.RANK})] * self.is_stacked
        for dtype, names in _grouped(self.dtypes, call).items():
            changes.append((f"{names} as {dtype_name(dtype)}", {Kind.DTYPE}))
        for pattern, names in _grouped(self.patterns, call).items():
            changes.append((f"{pattern.words} in {names}", pattern.kinds))
        if self.threads != THREADS:
            threads = f"{self.threads} thread{'s' * (self.threads > 1)}"
            changes.append((threads, {Kind.THREADS}))
        changes = changes or [("other values", set())] * self.is_fresh
        return [words for words, _ in changes], set().union(*(k for _, k in changes))


def _grouped(choices: Mapping[str, Any], call: Call) -> dict[Any, str]:
    present = {name: choice for name, choice in choices.items() if name in call.tensors}
    return {
        choice: "/".join(name for name, own in present.items() if own == choice)
        for choice in present.values()
    }

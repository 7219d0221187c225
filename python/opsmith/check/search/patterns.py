"""Ways to fill a tensor with what random numbers never give."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import torch

from opsmith.check.variations.call import Kind


@dataclass(frozen=True)
class Dice:
    """What a pattern draws from."""

    random: Random
    generator: torch.Generator
    #: The numbers in the kernel's source.
    constants: Sequence[float]
    #: The limits of the tensor's dtype. A pattern works in float32 or wider.
    largest: float
    smallest_normal: float
    #: Those of the call's tensors.
    sizes: Sequence[int]

    @property
    def large(self) -> float:
        """A product of a few such values still fits a float32."""
        return min(1e6, self.largest / 64)

    def chance(self, shape: Sequence[int], share: float) -> torch.Tensor:
        return torch.rand(tuple(shape), generator=self.generator) < share

    def of_lines(self, tensor: torch.Tensor) -> list[int]:
        """The shape that has one element for each row, or for each line of another way."""
        dims = list(range(tensor.dim()))
        along = self.random.choice([*dims, *dims[-1:] * len(dims)] or [0])
        return [1 if dim == along else size for dim, size in enumerate(tensor.shape)]

    def runs(self, tensor: torch.Tensor) -> torch.Tensor:
        """Mark half of the elements, in runs as long as a block or a group may be."""
        count = tensor.numel()
        length = 1 << self.random.randrange(min(9, count.bit_length()))
        marks = self.chance([count // length + 1], 0.5).repeat_interleave(length)
        return marks[:count].view(tensor.shape)

    def place(self, tensor: torch.Tensor) -> int:
        return self.random.choice([-1, *[self.random.randrange(tensor.numel())] * 2])


Fill = Callable[[torch.Tensor, Dice], torch.Tensor]


@dataclass(frozen=True, eq=False)
class Pattern:
    #: They go before "in x".
    words: str
    kinds: frozenset[Kind]
    fill: Fill
    #: Whether its values are exact, and so worth keeping exact by those of other arguments.
    is_exact: bool = False


FOR_FLOATS: list[Pattern] = []
FOR_INTEGERS: list[Pattern] = []


def _pattern(
    words: str, *kinds: Kind, into: list[Pattern] = FOR_FLOATS, is_exact: bool = False
) -> Callable[[Fill], Pattern]:
    def add(fill: Fill) -> Pattern:
        into.append(Pattern(words, frozenset(kinds), fill, is_exact))
        return into[-1]

    return add


@_pattern("only zeros", Kind.ZEROS, Kind.TINY)
def zeros(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return torch.zeros_like(x)


@_pattern("whole rows of zeros", Kind.ZEROS, Kind.TINY)
def zero_rows(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x.masked_fill(dice.chance(dice.of_lines(x), 0.5), 0)


@_pattern("runs of zeros", Kind.ZEROS, Kind.TINY)
def zero_runs(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x.masked_fill(dice.runs(x), 0)


@_pattern("only ones", Kind.TIES, is_exact=True)
def ones(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return torch.ones_like(x)


@_pattern("equal neighbours", Kind.TIES, is_exact=True)
def few_levels(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return (x * (3 / float(x.abs().max() or 1))).round() / 2


@_pattern("rows of equal values", Kind.TIES)
def equal_rows(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x[tuple(map(slice, dice.of_lines(x)))].expand(x.shape)


@_pattern("halves", Kind.TIES, is_exact=True)
def halves(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    """Most groups also get a quantizer's largest code, so that its scale is 1."""
    codes = [n for n in dice.constants if n >= 3 and n + 1 in (4, 8, 16, 32, 128, 256)]
    top = dice.random.choice(codes or [7, 127])
    between = (x * ((min(top, 8) - 1) / float(x.abs().max() or 1))).floor() + 0.5
    if top in (15, 255) and dice.random.random() < 0.7:  # Codes from 0, with no sign.
        between = between.abs().masked_fill(dice.chance(x.shape, 0.3), 0)
    return between.masked_fill(dice.chance(x.shape, 0.3), top)


@_pattern("only positive values", Kind.LARGE)
def positive(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return x.abs()


@_pattern("only negative values", Kind.LARGE)
def negative(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return (x.abs() + 1) * -dice.random.choice([1, 200, dice.large / 4])


@_pattern("values near 5", Kind.LARGE)
def near_five(x: torch.Tensor, _: Dice) -> torch.Tensor:
    """A gate is then nearly open, and what a recurrence loses adds up."""
    return x / 4 + 5


@_pattern("values near -5", Kind.LARGE)
def near_minus_five(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return x / 4 - 5


@_pattern("values near 100", Kind.LARGE)
def near_a_hundred(x: torch.Tensor, _: Dice) -> torch.Tensor:
    """A few hundred of them add up to more than a float16 holds."""
    return x + 100


@_pattern("one value throughout", Kind.TIES)
def uniform(x: torch.Tensor, _: Dice) -> torch.Tensor:
    some = x.flatten()[:15]
    return some.median().expand(x.shape)


@_pattern("a large mean", Kind.LARGE)
def offset(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x + min(1000, dice.large / 32)


@_pattern("large values", Kind.LARGE)
def large(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * dice.large


@_pattern("values of some tens", Kind.LARGE)
def tens(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * dice.random.choice([8, 30, 100])


@_pattern("an outlier", Kind.LARGE)
def outlier(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return _with_one(x, dice, dice.random.choice([-1, 1]) * min(1000, dice.large))


@_pattern("a large last element")
def large_last(x: torch.Tensor, _: Dice) -> torch.Tensor:
    """It shows whether a kernel gets as far as the end, and can count that far."""
    changed = x.clone(memory_format=torch.contiguous_format)
    changed.view(-1)[-1] = 2 * x.abs().max()
    return changed


@_pattern("small values", Kind.TINY)
def small(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * dice.random.choice([1e-2, 1e-3])


@_pattern("tiny values", Kind.TINY)
def tiny(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * max(dice.random.choice([1e-6, 1e-10]), dice.smallest_normal / 8)


@_pattern("subnormals", Kind.TINY)
def subnormal(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * max(dice.smallest_normal / 4, 2.0**-128)


@_pattern("mixed magnitudes", Kind.LARGE, Kind.TINY)
def mixed(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * _magnitudes(x.shape, dice)


@_pattern("rows of mixed magnitudes", Kind.LARGE, Kind.TINY)
def mixed_rows(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x * _magnitudes(dice.of_lines(x), dice)


@_pattern("sorted values")
def rising(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x.sort(descending=dice.random.random() < 0.5).values


@_pattern("the kernel's own constants", Kind.LARGE, Kind.TINY, Kind.TIES)
def own_constants(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    """Values on both sides of one, and each of them exactly."""
    known = [n for n in dice.constants if 1e-12 <= n <= dice.large] or [1.0]
    picks = torch.randint(len(known), x.shape, generator=dice.generator)
    exactly = torch.tensor(known, dtype=x.dtype)[picks].copysign(x)
    return exactly.where(dice.chance(x.shape, 0.5), x * dice.random.choice(known))


@_pattern("a NaN", Kind.NAN)
def nan(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return _with_one(x, dice, math.nan)


@_pattern("an infinity", Kind.INFINITY)
def infinity(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return _with_one(x, dice, dice.random.choice([-math.inf, math.inf]))


@_pattern("runs of -inf", Kind.INFINITY)
def masked_out(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x.masked_fill(dice.runs(x), -math.inf)


@_pattern("only zeros", Kind.ZEROS, Kind.INTEGERS, into=FOR_INTEGERS)
def zero_integers(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return torch.zeros_like(x)


@_pattern("whole rows of zeros", Kind.ZEROS, Kind.INTEGERS, into=FOR_INTEGERS)
def zero_integer_rows(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return zero_rows.fill(x, dice)


@_pattern("values up to a size", Kind.INTEGERS, into=FOR_INTEGERS)
def lengths(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    """A length or a position grows with the tensor that it is about."""
    if x.dtype.itemsize < 4:
        return x
    size = dice.random.choice([max(dice.sizes), *dice.sizes])
    drawn = torch.randint(size + 1, x.shape, generator=dice.generator)
    return _with_one(drawn, dice, size)


@_pattern("a value that no float32 holds", Kind.INTEGERS, into=FOR_INTEGERS)
def beyond_float(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    return x if x.dtype.itemsize < 4 else _with_one(x, dice, (1 << 24) + 1)


@_pattern("only its largest value", Kind.TIES, Kind.INTEGERS, into=FOR_INTEGERS)
def all_largest(x: torch.Tensor, _: Dice) -> torch.Tensor:
    return x.max().expand(x.shape)


@_pattern("no order", Kind.INTEGERS, into=FOR_INTEGERS)
def shuffled(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    """For indices that a sample has in order, and that the reference takes in any."""
    return x.flatten()[torch.randperm(x.numel(), generator=dice.generator)].view(
        x.shape
    )


@_pattern("its dtype's whole range", Kind.INTEGERS, into=FOR_INTEGERS)
def whole_range(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    if not _is_narrow(x):
        return x
    low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return torch.randint(low, high + 1, x.shape, generator=dice.generator)


@_pattern("only a limit of its dtype", Kind.INTEGERS, into=FOR_INTEGERS)
def at_a_limit(x: torch.Tensor, dice: Dice) -> torch.Tensor:
    if not _is_narrow(x):
        return x
    limits = torch.iinfo(x.dtype)
    return torch.full_like(x, dice.random.choice([limits.min, limits.max]))


def _is_narrow(x: torch.Tensor) -> bool:
    """A wider integer may be a count, and a huge one would take all memory."""
    return x.dtype in (torch.int8, torch.uint8, torch.int16)


def _with_one(x: torch.Tensor, dice: Dice, value: float) -> torch.Tensor:
    changed = x.clone(memory_format=torch.contiguous_format)
    changed.view(-1)[dice.place(x)] = value
    return changed


def _magnitudes(shape: Sequence[int], dice: Dice) -> torch.Tensor:
    powers = torch.rand(tuple(shape), generator=dice.generator) * 2 - 1
    return torch.pow(dice.large, powers)

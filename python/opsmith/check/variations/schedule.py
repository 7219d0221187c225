"""The variations that change one thing at a time, the plain before the odd."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch

from opsmith.check.variations import sizes, strides
from opsmith.check.variations.call import Call, Kind
from opsmith.check.variations.dtypes import dtype_variations
from opsmith.check.variations.elements import FAR, element_variations, planted
from opsmith.check.variations.numbers import number_variations
from opsmith.project.operator import Argument

#: Gives the reference's outputs for a call, or None if it refuses.
Reference = Callable[[Call], dict[str, torch.Tensor] | None]

_MAX_SAMPLES_VARIED = 8
_MAX_PAIRS = 3
_WIDE = 64


class Schedule:
    def __init__(
        self,
        samples: Sequence[Call],
        arguments: Sequence[Argument],
        reference: Reference,
        skipped: frozenset[Kind],
    ) -> None:
        self._arguments, self._reference, self._skipped = arguments, reference, skipped
        self._samples = [self._with_indices(s) for s in samples[:_MAX_SAMPLES_VARIED]]
        #: Each sample, or a smaller form of it if it is slow to vary in every way.
        self.small = [self._smallest_valid(sample) for sample in self._samples]
        #: Calls with a number that is valid only with other shapes than its sample's.
        self.unlocked = [call for small in self.small for call in self._unlocked(small)]

    def variations(self, most: int) -> list[Call]:
        """Where there are too many, each kind gets its turn."""
        calls = [call for call in self._all() if not call.kinds & self._skipped]
        turns = {kind: itertools.count() for kind in Kind}
        turn = {call: next(turns[call.kind]) for call in calls}
        kept = set(sorted(calls, key=turn.__getitem__)[:most])
        return [call for call in calls if call in kept]

    def _all(self) -> Iterator[Call]:
        for sample, small in zip(self._samples, self.small, strict=True):
            if small is not sample:
                yield from (sizes.resized(sample, n, n + 1) for n in sample.sizes)
            yield from sizes.size_variations(small)
            yield from (small.arranged(*one) for one in strides.strided_layouts(small))
            yield from dtype_variations(small)
            yield from sizes.mismatches(small)
        yield from sizes.other_mismatches(self.small[0])
        yield from self.unlocked
        for call in self.small:
            yield from number_variations(call, self._arguments)
            for other in sizes.rank_variations(call):
                yield other
                yield from self._with_other_dims(other)
            yield from self._aliased(call)
            wide = [sizes.resized(call, size, _WIDE) for size in call.sizes]
            yield from (each.arranged(*strides.MISALIGNED) for each in (call, *wide))
        for call in (*self.small, *self._switched()):
            yield from element_variations(call)

    def _with_other_dims(self, call: Call) -> Iterator[Call]:
        """With fewer dimensions, an integer that names one may have to change too."""
        names = [name for name, value in call.values.items() if type(value) is int]
        for name in names if names and not self._reference(call) else ():
            for dim in (0, -1):
                if self._reference(other := call.with_values({name: dim})):
                    yield other.named(Kind.NUMBERS, f"{name}={dim}")

    def _unlocked(self, call: Call) -> Iterator[Call]:
        """Where all sizes are equal, any dimension fits, and so does a transposed matrix."""
        if len(call.sizes) < 2 or {Kind.SIZES, Kind.NUMBERS} & self._skipped:
            return
        even = call
        for size in call.sizes:
            even = sizes.resized(even, size, max(min(call.sizes), 3))
        how = f"every size changed to {max(min(call.sizes), 3)}"
        even = call.with_values(even.values).named(Kind.SIZES, how)
        chosen = [a for a in self._arguments if a.kind in ("int", "bool")]
        for other in number_variations(even, chosen):
            before = call.with_values({a.name: other.values[a.name] for a in chosen})
            if not self._reference(before) and self._reference(other):
                yield other

    def _switched(self) -> Iterator[Call]:
        """Yield the branches that a bool opens and no sample takes."""
        first = self.small[0]
        for name, value in first.values.items():
            if type(value) is bool and all(c.values[name] is value for c in self.small):
                switched = first.with_values({name: not value})
                yield switched.named(Kind.NUMBERS, f"{name}={not value}")

    def _with_indices(self, sample: Call) -> Call:
        indices = [
            name
            for name, tensor in sample.tensors.items()
            if tensor.dtype in (torch.int32, torch.int64) and tensor.numel()
            if not self._reference(
                planted(sample, Kind.INTEGERS, name, FAR + sample.elements, 0)
            )
        ]
        return replace(sample, indices=frozenset(indices))

    def _smallest_valid(self, sample: Call) -> Call:
        smaller = () if Kind.SIZES in self._skipped else sizes.smaller(sample)
        return [sample, *filter(self._reference, smaller)][-1]

    def _aliased(self, call: Call) -> Iterator[Call]:
        for first, second in list(strides.alike_pairs(call))[:_MAX_PAIRS]:
            aliased = strides.aliased(call, first, second)
            is_written = call.is_mutated(first) or call.is_mutated(second)
            if not is_written or self._may_overlap(aliased, first, second):
                yield aliased

    def _may_overlap(self, aliased: Call, *names: str) -> bool:
        """As in PyTorch, only an elementwise operator can write to what it reads."""
        apart = aliased.dense()
        calls = [aliased, apart]
        for name in names if apart.tensors[names[0]].numel() else ():
            other = apart.tensors[name].flatten()[0].item() + 1
            calls.append(planted(apart, Kind.ALIASING, name, other, 0))
        found = [list((self._reference(call) or {}).values()) for call in calls]
        if not all(found):
            return False
        most_changed = [0, 0, 1, 1]
        return all(
            a.shape == b.shape and (a != b).sum() <= most
            for outputs, most in zip(found, most_changed, strict=False)
            for a, b in zip(
                map(torch.as_tensor, outputs),
                map(torch.as_tensor, found[1]),
                strict=False,
            )
        )

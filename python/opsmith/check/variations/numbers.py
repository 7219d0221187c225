"""Calls with other values of the arguments that are not tensors."""

from collections.abc import Iterator, Sequence
from typing import Any

from opsmith.check.variations.call import Call, Kind
from opsmith.project.operator import Argument

_ITEMS_VARIED = 3
# What an optional argument that is None becomes.
_PRESENT = {"int": 1, "float": 0.5, "Scalar": 0.5, "bool": True}


def number_variations(sample: Call, arguments: Sequence[Argument]) -> Iterator[Call]:
    for argument in arguments:
        given = sample.values[argument.name]
        seen = {repr(given)}
        for value in _others(sample, argument, given):
            if repr(value) not in seen:
                seen.add(repr(value))
                call = sample.with_values({argument.name: value})
                is_list = argument.is_tensor and value is not None
                shown = f" of length {len(value)}" if is_list else f"={value!r}"
                yield call.named(Kind.NUMBERS, f"{argument.name}{shown}")


def _others(sample: Call, argument: Argument, given: Any) -> Iterator[Any]:
    base = argument.kind.rstrip("[]?")
    if argument.kind.endswith("?"):
        yield None
    if isinstance(given, list):
        yield given[::-1] if not argument.is_tensor else given
        for index, item in enumerate(given[:_ITEMS_VARIED]):
            for value in _numbers(sample, base, item):
                yield [*given[:index], value, *given[index + 1 :]]
        # Not the empty list, which PyTorch's own operators read in several ways.
        if given and not argument.length and not argument.mutated:
            yield given[:-1] or given
            yield [*given, given[-1]]
    elif "[]" not in argument.kind and base in _PRESENT:
        yield from _numbers(sample, base, _PRESENT[base] if given is None else given)


def _numbers(sample: Call, base: str, given: Any) -> list[Any]:
    if base == "bool":
        return [True, False]
    if base == "int":
        rank = max((tensor.dim() for tensor in sample.tensors.values()), default=1)
        # Every dimension, every size as a count, and one beyond each.
        counts = [size + step for size in sample.sizes for step in (0, 1)]
        dims = [*range(rank), *range(-rank, 0), rank, -rank - 1]
        return [*dims, given - 1, given + 1, *counts]
    if base in ("float", "Scalar"):
        whole = [3] * (base == "Scalar")
        return [given, 2 * given + 0.3, 1.0, 0.0, -given, 1e-3, 40.0, *whole]
    return []

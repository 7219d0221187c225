"""Example calls of an operator: made up from its schema, or found by trying it."""

import contextlib
import multiprocessing
import random
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import torch

from opsmith._upstream.operators import find_operator, find_operator_if_any
from opsmith.project.operator import Argument, Operator

_TRIES = 1500
_LIST_LENGTH = 2
# Whole numbers in a sample stay below 3, so they can index any of these but the second.
_SHAPES = ((4, 3), (2, 3, 5, 7))
_TRIED_SHAPES = ((4, 3), (3, 4, 5), (3, 3, 5, 7), (3, 3), (3, 4), (4,), (3,), ())
_VALUES: dict[str, tuple[Any, ...]] = {
    "int": (2, 3, 1, 0, -1),
    "float": (0.5, -1.5, 2.0),
    "Scalar": (0.5, 3, 1),
    "bool": (True, False),
    "str": ("mean", "sum", "none", "left", "constant"),
    "ScalarType": (torch.float32,) * 2,
    "Device": (torch.device("cpu"),) * 2,
    "Layout": (torch.strided,) * 2,
    "MemoryFormat": (torch.contiguous_format,) * 2,
}


@dataclass(frozen=True)
class Random:
    """Stands for a tensor of random values."""

    shape: tuple[int, ...]
    dtype: str = "float32"

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self.shape)) or "()"
        if self.dtype == "bool":
            return f"torch.rand({sizes}) < 0.5"
        is_usual = self.dtype in ("float32", "int64")
        dtype = "" if is_usual else f", dtype=torch.{self.dtype}"
        if "float" in self.dtype:
            return f"torch.randn({sizes}{dtype})"
        return f"torch.randint(3, {self.shape}{dtype})"

    def draw(self) -> torch.Tensor:
        if "float" in self.dtype:
            return torch.randn(self.shape, dtype=getattr(torch, self.dtype))
        return torch.randint(3, self.shape).to(getattr(torch, self.dtype))


#: Each argument by name, with a Random for each tensor.
Example = dict[str, Any]


@dataclass(frozen=True)
class Found:
    examples: list[Example]
    #: The dtype of each result of the first example, where it is a tensor.
    result_dtypes: list[str | None]


def made_up(operator: Operator) -> list[Example]:
    """Return two calls in which all tensors have one shape."""

    def value(argument: Argument, number: int) -> Any:
        if argument.kind.endswith("?") and number == 1:
            return None
        if argument.is_tensor:
            return _tensors(argument, Random(_SHAPES[number]))
        base = argument.kind.rstrip("[]?")
        is_usable = argument.default is not None and base != "MemoryFormat"
        if base not in _VALUES or (is_usable and number == 0):
            return argument.default
        if "[]" in argument.kind:
            length = argument.length or _LIST_LENGTH
            return [_VALUES[base][(number + i) % 2] for i in range(length)]
        return _VALUES[base][number]

    return [{a.name: value(a, number) for a in operator.arguments} for number in (0, 1)]


def with_dtype(value: Any, dtype: str) -> Any:
    if isinstance(value, list):
        return [with_dtype(item, dtype) for item in value]
    return replace(value, dtype=dtype) if isinstance(value, Random) else value


def spelled(value: Any) -> str:
    """Return Python for a value."""
    return f"torch.{value!r}" if isinstance(value, torch.device) else repr(value)


def find_valid(operator: Operator) -> Found | None:
    """Try an operator of this process on seeded guesses, in a fork that may crash."""
    if not find_operator_if_any(str(operator)):
        return None
    context = multiprocessing.get_context("fork")
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(BrokenExecutor),
        ProcessPoolExecutor(1, context) as pool,
    ):
        return pool.submit(_search, operator).result()
    return None


def _tensors(argument: Argument, tensor: Random) -> Any:
    if argument.kind == "Tensor?[]":
        return [tensor, None]
    return [tensor] * _LIST_LENGTH if "[]" in argument.kind else tensor


def _search(operator: Operator) -> Found | None:
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    torch.manual_seed(0)
    function, guesses = find_operator(str(operator)), random.Random(0)
    found: Found | None = None
    for attempt in range(_TRIES):
        example = _guess(operator, guesses, attempt)
        if found:
            first = found.examples[0]
            example = {n: with_dtype(v, dtype_in(first[n])) for n, v in example.items()}
            telling = [a.name for a in operator.tensors[:1]] or list(example)
            if all(repr(example[name]) == repr(first[name]) for name in telling):
                continue
        values = {name: _drawn(value) for name, value in example.items()}
        named = {
            a.name: values.pop(a.name) for a in operator.arguments if a.keyword_only
        }
        try:
            results = function(*values.values(), **named)
        except Exception:
            continue
        if found:
            return replace(found, examples=[*found.examples, example])
        results = results if isinstance(results, tuple) else (results,)
        found = Found([example], [dtype_in(result) or None for result in results])
    return found


def dtype_in(value: Any) -> str:
    """Name the dtype of a tensor, or of the first in a list; float32 for None."""
    if isinstance(value, list):
        return dtype_in(value[0] if value else None)
    return str(getattr(value, "dtype", "float32")).removeprefix("torch.")


def _guess(operator: Operator, guesses: random.Random, attempt: int) -> Example:
    """The earlier the attempt, the plainer: float32, one shape and the defaults."""
    usual = _TRIED_SHAPES[attempt % len(_TRIED_SHAPES)]
    boldness = min(attempt // len(_TRIED_SHAPES) / 20, 0.6)
    example: Example = {}
    for argument in operator.arguments:
        base, is_plain = argument.kind.rstrip("[]?"), guesses.random() >= boldness
        if argument.default_text is not None and (
            is_plain or base not in ("int", "bool")
        ):
            example[argument.name] = argument.default
        elif argument.kind.endswith("?") and (is_plain or base != "Tensor"):
            example[argument.name] = None
        elif argument.is_tensor:
            # The first tensor stays float32 until that has had a fair chance.
            is_first = argument == operator.tensors[0] and attempt < _TRIES // 2
            stays = is_first or guesses.random() >= boldness
            dtype = "float32" if stays else guesses.choice(("int64", "int64", "bool"))
            shape = usual if is_plain else guesses.choice(_TRIED_SHAPES)
            example[argument.name] = _tensors(argument, Random(shape, dtype))
        else:
            value = guesses.choice(_VALUES.get(base, (None,)))
            length = argument.length or guesses.choice((1, 2, 2, 3))
            example[argument.name] = (
                [value] * length if "[]" in argument.kind else value
            )
    return example


def _drawn(value: Any) -> Any:
    if isinstance(value, list):
        return [_drawn(item) for item in value]
    return value.draw() if isinstance(value, Random) else value

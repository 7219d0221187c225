"""Check a call's tensors, since compiled code trusts whatever it is given."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from opsmith._upstream.sizes import expression, size_guards
from opsmith.mlir.errors import CallError

# Tracing takes a dynamic size to be at least this, and records no guard that says so.
_SMALLEST_TRACED = 2

#: For each input, its dynamic dimensions.
Dims = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: torch.dtype
    sizes: tuple[sympy.Expr, ...]


def why_unusable(value: object) -> str | None:
    """Say what keeps a value from being an input, as in "x must be ..."."""
    if not isinstance(value, torch.Tensor):
        return f"a tensor, got {type(value).__name__}"
    if value.device.type != "cpu":
        return f"on the CPU, got {value.device}"
    if value.layout != torch.strided or value.is_nested:
        return "a dense tensor, got a sparse or nested one"
    return None


class Signature:
    """The dtypes and shapes that a program takes, and the dtypes that it returns."""

    def __init__(self, program: ExportedProgram) -> None:
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        inputs: dict[str, Any] = {
            str(name): values[name] for name in program.graph_signature.user_inputs
        }
        self.parameters = [_parameter(name, fake) for name, fake in inputs.items()]
        self.results = [
            _parameter("the result", values[name])
            for name in program.graph_signature.user_outputs
        ]
        self._ranges = dict(program.range_constraints)
        self._guards = {
            guard for fake in list(inputs.values())[:1] for guard in size_guards(fake)
        }
        # sympy is slow, and most callers repeat a few shapes.
        self._check_shapes = functools.lru_cache(256)(self._check_new_shapes)

    def check(self, tensors: Sequence[torch.Tensor]) -> Dims | None:
        """Raise CallError, or return None if the trace holds for these tensors.

        It does not if a dynamic size is 0 or 1. Then return the other dynamic dimensions.
        """
        if len(tensors) != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise CallError(
                f"The model takes {_count(self.parameters, 'input')} ({names}), got "
                f"{len(tensors)}."
            )
        for parameter, tensor in zip(self.parameters, tensors, strict=True):
            if problem := why_unusable(tensor):
                raise CallError(f"{parameter.name} must be {problem}.")
            if tensor.dtype != parameter.dtype:
                raise CallError(
                    f"{parameter.name} must have dtype {parameter.dtype}, got "
                    f"{tensor.dtype}. Convert it, or compile with an example of its dtype."
                )
        return self._check_shapes(tuple(tensor.shape for tensor in tensors))

    def _check_new_shapes(self, shapes: tuple[torch.Size, ...]) -> Dims | None:
        known: dict[sympy.Symbol, int] = {}
        origins: dict[sympy.Symbol, str] = {}
        for parameter, shape in zip(self.parameters, shapes, strict=True):
            if len(shape) != len(parameter.sizes):
                raise CallError(
                    f"{parameter.name} must have {_count(parameter.sizes, 'dimension')}, "
                    f"got shape {list(shape)}. Reshape it, or compile with it as the example."
                )
            for dim, size in enumerate(parameter.sizes):
                place = f"dimension {dim} of {parameter.name}"
                if rule := self._broken_rule(size, shape[dim], known, origins):
                    raise CallError(
                        f"{parameter.name} has shape {list(shape)}, but its dimension "
                        f"{dim} must be {rule}. To allow other sizes, compile again "
                        "with dynamic_shapes that admit them."
                    )
                for symbol in size.free_symbols:
                    origins.setdefault(symbol, place)
        if tiny := {symbol for symbol, n in known.items() if n < _SMALLEST_TRACED}:
            return tuple(
                tuple(
                    dim
                    for dim, size in enumerate(parameter.sizes)
                    if size.free_symbols and not size.free_symbols & tiny
                )
                for parameter in self.parameters
            )
        for guard in self._guards:
            if guard.free_symbols <= known.keys() and not guard.subs(known):
                terms = ", ".join(
                    f"{symbol} = {known[symbol]} from {origins[symbol]}"
                    for symbol in sorted(guard.free_symbols, key=str)
                )
                raise CallError(
                    f"The model was traced for sizes where {guard} holds, got {terms}. "
                    "Compile again with these inputs as the example."
                )
        return None

    def _broken_rule(
        self,
        size: sympy.Expr,
        actual: int,
        known: dict[sympy.Symbol, int],
        origins: dict[sympy.Symbol, str],
    ) -> str | None:
        """Match one size, and add to ``known`` the symbol that it settles."""
        remaining = size.subs(known)
        if remaining.is_number:
            if remaining == actual:
                return None
            sources = " and ".join(sorted(origins[s] for s in size.free_symbols))
            return f"{remaining} to match {sources}" if sources else str(remaining)
        limits = self._ranges.get(size)
        if limits and limits.lower > _SMALLEST_TRACED and actual < limits.lower:
            return f"at least {limits.lower}"
        if limits and actual > limits.upper:
            return f"at most {limits.upper}"
        if terms := linear_terms(remaining):
            symbol, factor, offset = terms
            known[symbol], rest = divmod(actual - offset, factor)
            if rest or known[symbol] < 0:
                return f"{factor * sympy.Symbol('n') + offset} for a whole number n"
        return None


def linear_terms(size: sympy.Expr) -> tuple[sympy.Symbol, int, int] | None:
    """Split ``factor * symbol + offset``, the form of an input's dynamic size."""
    offset, scaled = size.as_coeff_Add()
    factor, symbol = scaled.as_coeff_Mul()
    if symbol.is_Symbol and factor.is_Integer and offset.is_Integer:
        return symbol, int(factor), int(offset)
    return None


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"


def _parameter(name: str, fake: torch.Tensor) -> Parameter:
    return Parameter(name, fake.dtype, tuple(map(expression, fake.shape)))

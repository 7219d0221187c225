"""The calls on which a model is judged: its example, other sizes, and repeats."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from opsmith._upstream import archive
from opsmith._upstream.sizes import example_size, expression, size_range
from opsmith.model.files import FailsInPyTorch
from opsmith.model.messages import cause_of, is_out_of_memory
from opsmith.model.places import spelled, tensors_of
from opsmith.model.reference import Reference, Run, is_uninitialized

#: How many times the example's size one with no maximum is tried at.
BEYOND = 4

# A call may compute this many times the elements that the example's does, or this many.
_GROWTH, _ALWAYS_ELEMENTS = 8, 1 << 23
_NEIGHBORS = (0, -1, 1, -2, 2, -3, 3, -4, 4)
_CALLS_WITH_STATE = 3

Sizes = dict[sympy.Symbol, int]


@dataclass(frozen=True)
class Trial:
    """One call. A model with state gives these outputs only after the trials before it."""

    label: str
    inputs: list[Any]
    outputs: list[Any]
    #: The positions of outputs that are memory which nothing has written.
    unspecified: tuple[int, ...] = ()
    #: Whether it changed the model's state.
    has_effect: bool = False


def trials_of(reference: Reference, calls: Sequence[list[Any]] = ()) -> list[Trial]:
    """Run the model in PyTorch on ``calls``, or else on inputs that follow from its example."""
    exported, run = reference.exported, Run(reference.module)
    results: Any = reference.module.graph.output_node().args[0]
    trials: list[Trial] = []

    def add(label: str, inputs: list[Any]) -> bool:
        before = {name: _snapshot(run.state[name]) for name in run.written}
        try:
            outputs = run(inputs)
        except Exception as error:
            if is_out_of_memory(error):
                raise MemoryError from None
            if not trials:
                raise FailsInPyTorch(
                    f"The model fails on its example inputs in PyTorch: {cause_of(error)}"
                ) from None
            run.state |= before
            return False
        first = len(outputs) - len(results)
        blank = (at for at, n in enumerate(results, first) if is_uninitialized(n))
        trials.append(Trial(label, inputs, outputs, tuple(blank), bool(run.written)))
        return True

    for inputs in calls:
        add(spelled(inputs), inputs)
    if calls:
        return trials
    example = example_of(exported)
    add("the example inputs", example)
    own = _example_sizes(exported, example)
    tried = [own]
    for choices in _other_sizes(exported, own):
        for sizes in choices:
            if sizes in tried:
                break
            inputs = _resized(exported, example, sizes)
            if add(_label(inputs, example), inputs):
                tried.append(sizes)
                break
    while run.written and len(trials) < _CALLS_WITH_STATE:
        if not add(f"the example inputs in call {len(trials) + 1}", example):
            break
    return trials


def running_order(trials: Sequence[Trial]) -> list[int]:
    """Start small and jump to the largest, since a delegate's buffers move when they grow."""
    order = list(range(len(trials)))
    if len(order) < 3 or any(trial.has_effect for trial in trials):
        return order
    order.sort(key=lambda at: sum(t.numel() for t in tensors_of(trials[at].inputs)))
    least, small, *others, largest = order
    return [small, largest, least, *others]


def example_of(exported: torch.export.ExportedProgram) -> list[Any]:
    if exported.example_inputs is not None:
        return list(archive.leaves(exported.example_inputs))
    return [
        made_up([example_size(size) or 2 for size in value.shape], value.dtype)
        if torch.is_tensor(value)
        else example_size(value)
        if isinstance(value, torch.SymInt)
        else value
        for value in traced_inputs(exported)
    ]


def made_up(shape: Sequence[int], dtype: torch.dtype, whole: int = 0) -> torch.Tensor:
    """Whole numbers are all the same, and small, since they may be indices."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    return torch.full(tuple(shape), whole).to(dtype)


def traced_inputs(exported: torch.export.ExportedProgram) -> list[Any]:
    specs = exported.graph_signature.input_specs
    placeholders = exported.graph.find_nodes(op="placeholder")
    return [
        node.meta.get("val")
        for node, spec in zip(placeholders, specs, strict=True)
        if spec.kind.name == "USER_INPUT"
    ]


def ranges_of(exported: torch.export.ExportedProgram) -> dict[Any, tuple[int, float]]:
    """Return the least and the greatest value of each symbol in the inputs' sizes."""
    symbols = {
        symbol
        for value in traced_inputs(exported)
        for size in _sizes(value)
        for symbol in expression(size).free_symbols
    }
    bounds = {s: exported.range_constraints.get(s) for s in sorted(symbols, key=str)}
    return {
        symbol: (
            max(1, int(own.lower)) if own.lower.is_Integer else 1,
            int(own.upper) if own.upper.is_Integer else math.inf,
        )
        if own
        else (2, math.inf)
        for symbol, own in bounds.items()
    }


def reaches_maxima(
    exported: torch.export.ExportedProgram, trials: Sequence[Trial]
) -> bool:
    """Tell whether each size that has a maximum was at it in some trial."""
    return all(
        any(_sizes(trial.inputs[at])[dim] >= most for trial in trials)
        for at, value in enumerate(traced_inputs(exported))
        for dim, size in enumerate(_sizes(value))
        if not math.isinf(most := size_range(size)[1])
    )


def _snapshot(value: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(value).copy_(value)  # It still counts as written.


def _sizes(value: Any) -> list[Any]:
    if torch.is_tensor(value):
        return list(value.shape)
    return [value] if isinstance(value, int | torch.SymInt) else []


def _example_sizes(exported: torch.export.ExportedProgram, example: list[Any]) -> Sizes:
    equations = {
        expression(traced) - size
        for value, given in zip(traced_inputs(exported), example, strict=True)
        for traced, size in zip(_sizes(value), _sizes(given), strict=False)
        if isinstance(traced, torch.SymInt)
    }
    plain = {symbol: sympy.Symbol(str(symbol)) for symbol in ranges_of(exported)}
    solutions = sympy.solve([each.subs(plain) for each in equations], dict=True)
    solved = solutions[0] if solutions else {}
    return {symbol: int(solved[own]) for symbol, own in plain.items() if own in solved}


def _other_sizes(
    exported: torch.export.ExportedProgram, own: Sizes
) -> Iterator[list[Sizes]]:
    """Yield the least sizes, large ones and uneven ones, each before its neighbours.

    Export may have ruled a size out, as when it has to be even.
    """
    ranges = {s: bounds for s, bounds in ranges_of(exported).items() if s in own}

    def near(wanted: Sizes) -> list[Sizes]:
        return [
            {
                s: int(min(max(n + step, ranges[s][0]), most[s]))
                for s, n in wanted.items()
            }
            for step in _NEIGHBORS
        ]

    def elements(sizes: Sizes) -> int:
        values = ((formula.subs(sizes), count) for formula, count in numels.items())
        return sum(count * int(value) for value, count in values if value.is_Integer)

    calls = [node for node in exported.graph.nodes if node.op == "call_function"]
    tensors = tensors_of(calls) if own else []
    numels = Counter(sympy.Mul(*map(expression, tensor.shape)) for tensor in tensors)
    most = {
        s: BEYOND * own[s] if math.isinf(high) else int(high)
        for s, (_, high) in ranges.items()
    }
    large = most
    while elements(large) > max(_GROWTH * elements(own), _ALWAYS_ELEMENTS):
        large = {s: (n + own[s]) // 2 for s, n in large.items()}
    yield near({s: low for s, (low, _) in ranges.items()})
    yield near(large)
    steps = itertools.cycle((1, -1, 3))
    yield near({s: n + (next(steps) if n < most[s] else -1) for s, n in own.items()})
    if any(
        2 * n > large[s] for s, n in own.items()
    ):  # For the running order to start at.
        yield near({s: max(n // 4, ranges[s][0] + 1) for s, n in large.items()})


def _value(size: int | torch.SymInt, sizes: Sizes) -> int:
    formula = expression(size).subs(sizes)
    return int(formula) if formula.is_Integer else example_size(size) or 2


def _resized(
    exported: torch.export.ExportedProgram, example: list[Any], sizes: Sizes
) -> list[Any]:
    """Cut or repeat the example's values, so that token ids and masks stay valid."""
    inputs = []
    for traced, given in zip(traced_inputs(exported), example, strict=True):
        if isinstance(traced, torch.SymInt):
            given = _value(traced, sizes)
        elif torch.is_tensor(given):
            for dim, size in enumerate(traced.shape):
                if (wanted := _value(size, sizes)) != given.shape[dim]:
                    rows = torch.arange(wanted) % given.shape[dim]
                    given = laid_out(
                        given.detach().index_select(dim, rows), given.dim_order()
                    )
        inputs.append(given)
    return inputs


def laid_out(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """Return a dense copy, with these dimensions from outermost to innermost in memory."""
    empty = torch.empty_permuted(tensor.shape, tuple(order), dtype=tensor.dtype)
    return empty.copy_(tensor.detach())


def _label(inputs: list[Any], example: list[Any]) -> str:
    changed = [a for a, b in zip(inputs, example, strict=True) if a is not b]
    return spelled(changed) or ", ".join(map(str, changed))

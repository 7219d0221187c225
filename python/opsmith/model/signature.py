"""What an app passes to a model and gets back, which is more than its program records."""

from collections import Counter
from typing import Any

import sympy
import torch

from opsmith._upstream import archive
from opsmith._upstream.sizes import expression
from opsmith.model.ports import Port, Signature
from opsmith.model.reference import Reference
from opsmith.model.trials import Trial, ranges_of, traced_inputs
from opsmith.pte import Method, Value
from opsmith.pte.reading import layout_name


def signature_of(reference: Reference, method: Method, trial: Trial) -> Signature:
    exported = reference.exported
    specs: Any = exported.graph_signature
    results: Any = exported.graph.output_node().args[0]
    returned = [
        getattr(node, "meta", {}).get("val")
        for node, spec in zip(results, specs.output_specs, strict=True)
        if spec.kind.name == "USER_OUTPUT"
    ]
    names = [s.arg.name for s in specs.input_specs if s.kind.name == "USER_INPUT"]
    given = traced_inputs(exported)
    sizes = _Sizes(exported, [*given, *returned])
    inputs = list(map(sizes.port, names, method.inputs, given, trial.inputs))
    # A program first returns the inputs that it wrote to.
    written = len(method.outputs) - len(returned)
    outputs = [
        Port("", str(value), value.dtype, notes=["an input, as the call leaves it"])
        for value in method.outputs[:written]
    ]
    paths = archive.paths(exported.call_spec.out_spec.unflatten(range(len(returned))))
    outputs += map(
        sizes.port,
        (f"result{path}" for path in paths),
        method.outputs[written:],
        returned,
        trial.outputs[-len(returned) :],
    )
    return Signature(inputs, outputs, trial.has_effect, reference.is_random)


class _Sizes:
    """A program marks a whole tensor as dynamic. Export knows which sizes, and their ties."""

    def __init__(self, exported: torch.export.ExportedProgram, traced: list[Any]):
        self._least = {symbol: low for symbol, (low, _) in ranges_of(exported).items()}
        uses = Counter(
            symbol
            for value in filter(torch.is_tensor, traced)
            for size in value.shape
            for symbol in expression(size).free_symbols
        )
        shared = [symbol for symbol, count in uses.items() if count > 1]
        self._names = {s: sympy.Symbol(f"n{at or ''}") for at, s in enumerate(shared)}

    def port(self, name: str, declared: Value, traced: Any, example: Any) -> Port:
        if declared.shape is None or declared.dim_order is None:
            is_plain = isinstance(example, int | float | str)
            is_fixed = example is not None and not isinstance(traced, torch.SymInt)
            notes = [
                f"always {example!r}"
                if isinstance(example, int | float)
                else "always the same"
            ] * is_fixed
            return Port(
                name, declared.kind, value=example if is_plain else None, notes=notes
            )
        formulas = list(map(expression, getattr(traced, "shape", ())))
        notes = [
            f"size {dim} is `{formula.subs(self._names)}`"
            for dim, formula in enumerate(formulas)
            if formula.free_symbols and formula.free_symbols <= self._names.keys()
        ]
        shape = list(getattr(example, "shape", ()))
        if len(declared.shape) > len(shape):
            formulas, shape = [*formulas, sympy.Integer(2)], [*shape, 2]
            notes.append("complex, as pairs of a real and an imaginary part")
        sizes = list(map(self._bounded, formulas, declared.shape))
        ranges = ", ".join(str(b) if a == b else f"{a}..{b}" for a, b, _ in sizes)
        kind = f"{declared.dtype} [{ranges}], {layout_name(declared.dim_order)}"
        return Port(
            name, kind, declared.dtype, shape, declared.dim_order, None, notes, sizes
        )

    def _bounded(self, formula: sympy.Expr, most: int) -> tuple[int, int, str]:
        least = formula.subs(self._least)
        low = min(most, max(0, int(least))) if least.is_Integer else 0
        return low, most, str(formula)

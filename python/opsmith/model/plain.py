"""Make a loaded model plain enough for a runner: tensors in, tensors out, bounded sizes."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from opsmith._upstream import archive
from opsmith._upstream.log import captured_log
from opsmith._upstream.sizes import expression, size_range
from opsmith.model.comparing import as_reals
from opsmith.model.files import ModelError
from opsmith.model.messages import cause_of
from opsmith.model.places import tensors_of
from opsmith.model.trials import ranges_of, traced_inputs


@dataclass(frozen=True)
class PlainModel:
    """It takes tensors and returns tensors, as a program does."""

    exported: torch.export.ExportedProgram
    #: For each input, the least and the greatest value of each size that may vary.
    ranges: list[dict[int, tuple[int, int]]]
    #: Whether the example's size had to stand in for a bound.
    was_unbounded: bool


def plain_model(exported: torch.export.ExportedProgram, room: int = 1) -> PlainModel:
    """:param room: How many times the example's size one with no maximum may have."""
    if exported.example_inputs is None:
        raise ModelError(
            "The model was saved without example inputs, so it cannot be run."
        )
    given = filter(torch.is_tensor, archive.leaves(exported.example_inputs))
    tensors = tuple(
        as_reals(t.detach()).clone(memory_format=torch.contiguous_format) for t in given
    )
    traced = traced_inputs(exported)
    ranges: list[dict[int, tuple[int, int]]] = []
    was_unbounded = False
    minima = {symbol: least for symbol, (least, _) in ranges_of(exported).items()}
    for tensor, fake in zip(tensors, filter(torch.is_tensor, traced), strict=True):
        ranges.append({})
        for dim, size in enumerate(fake.shape):
            least, most = size_range(size)
            was_unbounded |= math.isinf(most)
            most = room * tensor.shape[dim] if math.isinf(most) else most
            if least < most:
                stated = minima.get(expression(size), 0)
                ranges[-1][dim] = (int(least) if least > 2 else stated, int(most))
    shapes = tuple(
        {d: torch.export.Dim.DYNAMIC(min=a, max=b) for d, (a, b) in own.items()}
        for own in ranges
    )
    try:
        with captured_log():
            plain = export(_flat(exported), tensors, shapes if any(shapes) else None)
    except Exception as error:
        raise ModelError(
            f"The model cannot be exported again: {cause_of(error)}"
        ) from error
    return PlainModel(plain, ranges, was_unbounded)


def export(
    model: Any, inputs: tuple[Any, ...], shapes: Any
) -> torch.export.ExportedProgram:
    """Export, and keep the ``min=1`` of a ``Dim.DYNAMIC``, which export raises to 2.

    Otherwise a batch of one would not be tried, and a packed folder would refuse it.
    """
    exported = torch.export.export(model, inputs, dynamic_shapes=shapes)
    if not isinstance(shapes, tuple) or not all(map(torch.is_tensor, inputs)):
        return exported
    bounds = exported.range_constraints
    for traced, dims in zip(traced_inputs(exported), shapes, strict=False):
        for dim, hint in dims.items() if isinstance(dims, dict) else ():
            size = expression(traced.shape[dim])
            is_raised = size.is_Symbol and bounds[size].lower == 2
            if is_raised and getattr(hint, "min", None) == 1:
                bounds[size] = type(bounds[size])(1, bounds[size].upper)
    return exported


def _flat(exported: torch.export.ExportedProgram) -> GraphModule:
    """Export keeps the modules and source lines of a graph, but not of one in a wrapper."""
    module, graph = exported.module(check_guards=False), Graph()
    given = iter(archive.leaves(exported.example_inputs))
    copies: dict[Node, Any] = {}
    pairs: list[Node] = []

    def real(node: Node) -> Any:
        if not tensors_of(node)[0].is_complex():
            return copies[node]
        plain = graph.call_function(torch.resolve_conj, (copies[node],))
        return graph.call_function(torch.view_as_real, (plain,))

    for node in module.graph.nodes:
        while pairs and node.op != "placeholder":
            number = pairs.pop()
            copies[number] = graph.call_function(
                torch.view_as_complex, (copies[number],)
            )
        if node.op == "placeholder":
            value = next(given)
            copies[node] = (
                graph.placeholder(node.name) if torch.is_tensor(value) else value
            )
            if torch.is_tensor(value) and value.is_complex():
                pairs.append(node)
        elif node.op == "output":
            results = [n for n in archive.leaves(node.args) if tensors_of(n)]
            graph.output(tuple(map(real, results)))
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    return GraphModule(module, graph)

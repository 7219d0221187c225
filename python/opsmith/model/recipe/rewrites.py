"""Edits of a graph that keep its results, and avoid what ExecuTorch gets wrong."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)


def rewritten(
    exported: ExportedProgram,
    edits: Sequence[Callable[[ExportedProgram], None]],
    by_operator: Mapping[str, str],
) -> ExportedProgram:
    """Return a copy after ``edits``, and after the named rewrite of each operator."""
    if not edits and not by_operator:
        return exported
    chosen = {find_operator(name): how for name, how in by_operator.items()}
    copy = (deepcopy(exported) if edits else exported).run_decompositions({})
    for node in list(nodes(copy)):
        if node.target is find_operator("aten::_assert_tensor_metadata"):
            node.graph.erase_node(node)
        elif chosen.get(node.target) in REWRITES:
            REWRITES[chosen[node.target]](node)
    for edit in edits:
        edit(copy)
    results = copy.graph.output_node().args[0]
    for spec, result in zip(copy.graph_signature.output_specs, results, strict=True):
        if isinstance(result, Node):
            spec.arg = type(spec.arg)(name=result.name)
    for module in copy.graph_module.modules():
        if isinstance(module, GraphModule):
            module.graph.eliminate_dead_code()
            module.recompile()
    decomposed = [op for op, how in chosen.items() if how == "decompose"]
    usual = torch.export.default_decompositions() if decomposed else {}
    table = {op: usual[op] for op in decomposed if op in usual}
    table |= get_decompositions(decomposed)
    # Tracing gives the new nodes their shapes.
    traced: ExportedProgram = copy.run_decompositions(table)
    return traced


def in_float32(call: Node) -> None:
    """Compute one call in float32, where its kernel would overflow or refuse."""
    for argument in call.all_input_nodes:
        if _dtype(argument) in _HALVES:
            with call.graph.inserting_before(call):
                wide = _cast(call, argument, torch.float32)
            call.replace_input_with(argument, wide)
    parts = [user for user in call.users if user.target is operator.getitem]
    for result in parts or [call]:
        if _dtype(result) in _HALVES:
            _convert(result, find_operator("aten::_to_copy"), dtype=_dtype(result))


def in_reals(call: Node) -> None:
    """Take the magnitude of a complex tensor from its two parts, without overflow."""
    (number,) = call.all_input_nodes
    if not _dtype(number).is_complex:
        return
    with call.graph.inserting_before(call):
        new = functools.partial(_call, call)
        parts = number.args
        if number.target is not aten.complex.default:
            pairs = new(aten.view_as_real.default, number)
            parts = tuple(new(aten.select.int, pairs, -1, part) for part in (0, 1))
        a, b = (new(aten.abs.default, part) for part in parts)
        large, small = new(aten.maximum.default, a, b), new(aten.minimum.default, a, b)
        # 0 / 0 and inf / inf would be NaN.
        ratio = new(aten.div.Tensor, small, large)
        ones = new(aten.ones_like.default, ratio)
        ratio = new(aten.where.self, new(aten.eq.Tensor, a, b), ones, ratio)
        factor = new(aten.add.Tensor, new(aten.mul.Tensor, ratio, ratio), ones)
        size = new(aten.mul.Tensor, large, new(aten.sqrt.default, factor))
    call.replace_all_uses_with(size)


def floored(call: Node) -> None:
    """Give a remainder of integers the divisor's sign, and not the dividend's."""
    if _dtype(call).is_floating_point:
        return
    dividend, divisor = call.args
    with call.graph.inserting_before(call):
        new = functools.partial(_call, call)
        rest = new(torch.fmod, dividend, divisor)
        moved = new(torch.add, rest, divisor)
        is_opposite = new(
            operator.ne, new(operator.lt, rest, 0), new(operator.lt, divisor, 0)
        )
        is_wrong = new(operator.and_, new(operator.ne, rest, 0), is_opposite)
        result = new(aten.where.self, is_wrong, moved, rest)
    call.replace_all_uses_with(result)


#: By the name that a recipe gives. The name "decompose" is PyTorch's own decomposition.
REWRITES: dict[str, Callable[[Node], None]] = {
    "float32": in_float32,
    "reals": in_reals,
    "floored": floored,
}


def make_contiguous(program: ExportedProgram) -> None:
    """Compute in the usual layout. A channels-last input is still passed as it was."""
    _change_weights(program, torch.Tensor.contiguous)
    for node in list(nodes(program)):
        if "memory_format" in node.kwargs:
            node.update_kwarg("memory_format", torch.contiguous_format)
    for node in _inputs(program):
        value = node.meta["val"]
        if value.dim() == 4 and value.is_contiguous(memory_format=torch.channels_last):
            _convert(node, aten.clone.default, memory_format=torch.contiguous_format)
        else:
            node.meta["val"] = value.contiguous()


def make_float32(program: ExportedProgram) -> None:
    """Compute in float32. Inputs and results keep their dtypes."""

    def wide(value: Any) -> Any:
        is_half = isinstance(value, torch.dtype) and value in _HALVES
        return torch.float32 if is_half else value

    _change_weights(program, lambda tensor: tensor.to(wide(tensor.dtype)))
    for node in nodes(program):
        node.args = map_aggregate(node.args, wide)
        node.kwargs = map_aggregate(node.kwargs, wide)
    output, results = program.graph.output_node(), program.graph_signature.user_outputs
    for node in output.all_input_nodes:
        if node.name in results and _dtype(node) in _HALVES:
            with program.graph.inserting_before(output):
                narrow = _cast(node, node, _dtype(node))
            output.replace_input_with(node, narrow)
    for node in _inputs(program):
        if _dtype(node) in _HALVES:
            _convert(node, find_operator("aten::_to_copy"), dtype=torch.float32)


def detach_buffers(program: ExportedProgram) -> None:
    """Export can mark a written buffer as needing a gradient, which stops lowering."""
    buffers = program.graph_signature.inputs_to_buffers
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in buffers and node.meta["val"].requires_grad:
            node.meta["val"] = node.meta["val"].detach()


def find_operator(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(
        getattr(getattr(torch.ops, namespace), packet), overload or "default"
    )


def nodes(exported: ExportedProgram) -> Iterator[Node]:
    for module in exported.graph_module.modules():
        if isinstance(module, GraphModule):
            yield from module.graph.nodes


def _inputs(program: ExportedProgram) -> list[Node]:
    names = program.graph_signature.user_inputs
    placeholders = program.graph.find_nodes(op="placeholder")
    return [node for node in placeholders if node.name in names and _dtype(node)]


def _change_weights(
    program: ExportedProgram, change: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    for node in program.graph.find_nodes(op="placeholder"):
        if _dtype(node) and node.name not in program.graph_signature.user_inputs:
            node.meta["val"] = change(node.meta["val"])
    for table in (program.state_dict, program.constants):
        for name, tensor in table.items():
            if isinstance(tensor, torch.nn.Parameter):
                table[name] = torch.nn.Parameter(change(tensor.detach()), False)
            elif isinstance(tensor, torch.Tensor):
                table[name] = change(tensor)


def _dtype(node: Node) -> Any:
    return getattr(node.meta.get("val"), "dtype", None)


def _call(origin: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    node = origin.graph.call_function(target, args, kwargs)
    for key in origin.meta.keys() & {"stack_trace", "nn_module_stack"}:
        node.meta[key] = origin.meta[key]
    return node


def _cast(origin: Node, node: Node, dtype: torch.dtype) -> Node:
    return _call(origin, find_operator("aten::_to_copy"), node, dtype=dtype)


def _convert(node: Node, target: Any, **kwargs: Any) -> None:
    """Give the node's users a converted copy of it."""
    graph = node.graph
    last = graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node
    with graph.inserting_after(last):
        converted = _call(node, target, node, **kwargs)
    node.replace_all_uses_with(converted, lambda user: user is not converted)

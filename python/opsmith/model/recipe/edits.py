"""Edits that suit any operator, and that are tried where ExecuTorch fails at one."""

import operator
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.node import map_aggregate

from opsmith.rewrites.graphs import (
    convert,
    dtype_of,
    editable,
    find_operator,
    new_call,
    nodes,
    tidy,
    user_inputs,
)

aten = torch.ops.aten

HALVES = (torch.float16, torch.bfloat16)


def edited(
    exported: ExportedProgram,
    edits: Sequence[Callable[[ExportedProgram], None]],
    by_operator: Mapping[str, str],
) -> ExportedProgram:
    """Return a copy after ``edits``, and after the named edit of each operator."""
    if not edits and not by_operator:
        return exported
    chosen = {find_operator(name): how for name, how in by_operator.items()}
    copy = editable(deepcopy(exported) if edits else exported)
    for node in list(nodes(copy)):
        if chosen.get(node.target) in OF_ONE_CALL:
            OF_ONE_CALL[chosen[node.target]](node)
    for edit in edits:
        edit(copy)
    tidy(copy)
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
        if dtype_of(argument) in HALVES:
            with call.graph.inserting_before(call):
                wide = _cast(call, argument, torch.float32)
            call.replace_input_with(argument, wide)
    parts = [user for user in call.users if user.target is operator.getitem]
    for result in parts or [call]:
        if dtype_of(result) in HALVES:
            convert(result, find_operator("aten::_to_copy"), dtype=dtype_of(result))


def in_usual_layout(call: Node) -> None:
    """Give one call contiguous tensors, where its kernel mistakes or refuses others."""
    for argument in filter(_is_channels_last, call.all_input_nodes):
        with call.graph.inserting_before(call):
            usual = new_call(call, aten.contiguous.default, argument)
        call.replace_input_with(argument, usual)
    parts = [user for user in call.users if user.target is operator.getitem]
    for result in filter(_is_channels_last, parts or [call]):
        convert(result, aten.clone.default, memory_format=torch.channels_last)


#: By the name that a recipe gives. The name "decompose" is PyTorch's own decomposition.
OF_ONE_CALL: dict[str, Callable[[Node], None]] = {
    "float32": in_float32,
    "contiguous": in_usual_layout,
}


def make_contiguous(program: ExportedProgram) -> None:
    """Compute in the usual layout. A channels-last input is still passed as it was."""
    _change_weights(program, torch.Tensor.contiguous)
    for node in list(nodes(program)):
        if "memory_format" in node.kwargs:
            node.update_kwarg("memory_format", torch.contiguous_format)
    for node in user_inputs(program):
        if _is_channels_last(node):
            convert(node, aten.clone.default, memory_format=torch.contiguous_format)
        else:
            node.meta["val"] = node.meta["val"].contiguous()


def make_float32(program: ExportedProgram) -> None:
    """Compute in float32. Inputs and results keep their dtypes."""

    def wide(value: Any) -> Any:
        is_half = isinstance(value, torch.dtype) and value in HALVES
        return torch.float32 if is_half else value

    _change_weights(program, lambda tensor: tensor.to(wide(tensor.dtype)))
    for node in nodes(program):
        node.args = map_aggregate(node.args, wide)
        node.kwargs = map_aggregate(node.kwargs, wide)
    output, results = program.graph.output_node(), program.graph_signature.user_outputs
    for node in output.all_input_nodes:
        if node.name in results and dtype_of(node) in HALVES:
            with program.graph.inserting_before(output):
                narrow = _cast(node, node, dtype_of(node))
            output.replace_input_with(node, narrow)
    for node in user_inputs(program):
        if dtype_of(node) in HALVES:
            convert(node, find_operator("aten::_to_copy"), dtype=torch.float32)


def detach_buffers(program: ExportedProgram) -> None:
    """Export can mark a written buffer as needing a gradient, which stops lowering."""
    buffers = program.graph_signature.inputs_to_buffers
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in buffers and node.meta["val"].requires_grad:
            node.meta["val"] = node.meta["val"].detach()


def operators(names: Sequence[str]) -> list[Any]:
    return list(map(find_operator, names))


def namespaces(exported: ExportedProgram) -> set[str]:
    return {getattr(node.target, "namespace", "") for node in nodes(exported)}


def _change_weights(
    program: ExportedProgram, change: Callable[[torch.Tensor], torch.Tensor]
) -> None:
    for node in program.graph.find_nodes(op="placeholder"):
        if dtype_of(node) and node.name not in program.graph_signature.user_inputs:
            node.meta["val"] = change(node.meta["val"])
    for table in (program.state_dict, program.constants):
        for name, tensor in table.items():
            if isinstance(tensor, torch.nn.Parameter):
                table[name] = torch.nn.Parameter(change(tensor.detach()), False)
            elif isinstance(tensor, torch.Tensor):
                table[name] = change(tensor)


def _is_channels_last(node: Node) -> bool:
    value: Any = node.meta.get("val")
    is_image = torch.is_tensor(value) and value.dim() == 4
    return is_image and value.is_contiguous(memory_format=torch.channels_last)


def _cast(origin: Node, node: Node, dtype: torch.dtype) -> Node:
    return new_call(origin, find_operator("aten::_to_copy"), node, dtype=dtype)

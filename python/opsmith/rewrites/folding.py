"""Do while lowering what a rewrite would otherwise do in every run."""

from typing import Any

import torch
from executorch.backends.transforms import utils
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.node import map_arg

from .graphs import nodes

aten = torch.ops.aten

#: The key that marks a rewrite's nodes, in their ``custom`` metadata.
REWRITTEN = "rewritten"

# A result that is larger than this, and than its sources, would swell the file.
_SMALL = 1 << 14
_GROWTH = 2
# XNNPACK multiplies fast only by a stored matrix, so a table of floats may be larger.
_TABLE = 1 << 20


def fold(program: ExportedProgram) -> None:
    """Store what rewrites make of weights alone, in place of those weights."""
    signature, graph = program.graph_signature, program.graph
    written = set(signature.buffers_to_mutate.values())
    stored = {
        node: utils.get_param_tensor(program, node)
        for node in graph.find_nodes(op="placeholder")
        if utils.is_param_node(program, node)
        and signature.inputs_to_buffers.get(node.name) not in written
    }
    constant = set(stored)
    for node in graph.nodes:
        if constant.issuperset(node.all_input_nodes) and _can_fold(node):
            constant.add(node)
    inputs = graph.find_nodes(op="placeholder")
    first = next((n for n in inputs if n.name in signature.user_inputs), None)
    for node in [node for node in graph.nodes if node in constant]:
        if REWRITTEN in node.meta.get("custom", ()) and node.users.keys() - constant:
            # A result of the model has to be computed, since it is written to.
            if graph.output_node() in node.users or not inputs:
                continue
            value = _value(node, stored).clone(memory_format=torch.contiguous_format)
            before = first or inputs[-1].next
            with graph.inserting_before(before):
                name, kind = f"folded_{node.name}", InputKind.CONSTANT_TENSOR
                new = utils.create_constant_placeholder(
                    program, graph, name, kind, value
                )
            node.replace_all_uses_with(new, lambda user: user not in constant)
    for node in reversed(graph.nodes):
        if node in constant and not node.users and node not in stored:
            graph.erase_node(node)
    for node in stored:
        if not node.users:
            utils.delete_constant_placeholder(program, node)


def narrow_expansions(program: ExportedProgram) -> None:
    """ExecuTorch copies an expanded tensor, even to take one slice of the copies."""
    for node in nodes(program):
        source: Any = node.args[0] if node.target is aten.slice.Tensor else None
        if not source or source.target is not aten.expand.default:
            continue
        dim: Any = node.args[1] if node.args[2:] == (0, 1) else None
        if dim is not None and str(source.meta["val"].stride(dim)) == "0":
            sizes = list(source.args[1])
            sizes[dim] = 1
            node.target, node.args = source.target, (source.args[0], sizes)
            if str(node.meta["val"].shape) == str(source.args[0].meta["val"].shape):
                node.replace_all_uses_with(source.args[0])


def _can_fold(node: Node) -> bool:
    """Quantizing is another namespace's, and so stays for the delegate to find."""
    target: Any = node.target
    values: list[Any] = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    if getattr(target, "namespace", "") != "aten":
        return False
    if not all(torch.is_tensor(v) and isinstance(v.numel(), int) for v in values):
        return False
    own, *sources = (value.numel() for value in values)
    small = _TABLE if sources and values[0].is_floating_point() else _SMALL
    is_random = torch.Tag.nondeterministic_seeded in target.tags
    return not is_random and own <= max(small, _GROWTH * sum(sources))


def _value(node: Node, stored: dict[Node, Any]) -> Any:
    known: dict[Node, Any] = {}

    def of(each: Node) -> Any:
        if each in stored:
            return stored[each].detach()
        if each not in known:
            call: Any = each.target
            known[each] = call(*map_arg(each.args, of), **map_arg(each.kwargs, of))
        return known[each]

    return of(node)

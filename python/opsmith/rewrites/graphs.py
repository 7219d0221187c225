"""Walk and edit the graphs of an exported model."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node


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


def editable(exported: ExportedProgram) -> ExportedProgram:
    """Return a copy that writes to no tensor. It shares only the weights' values."""
    copy = exported.run_decompositions({})
    for node in list(nodes(copy)):
        if node.target is find_operator("aten::_assert_tensor_metadata"):
            node.graph.erase_node(node)
    result = ExportedProgram(
        copy.graph_module,
        copy.graph,
        copy.graph_signature,
        dict(copy.state_dict),
        copy.range_constraints,
        copy.module_call_graph,
        copy.example_inputs,
        dict(copy.constants),
    )
    tidy(result)
    return result


def tidy(program: ExportedProgram) -> None:
    """Call this after edits. Tracing the program again gives new nodes their shapes."""
    results = program.graph.output_node().args[0]
    for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
        if isinstance(result, Node):
            spec.arg = type(spec.arg)(name=result.name)
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            module.graph.eliminate_dead_code(_has_effect)
            module.recompile()


def new_call(origin: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Add a call that is reported at the module and the line of ``origin``."""
    node = origin.graph.call_function(target, args, kwargs)
    for key in origin.meta.keys() & {"stack_trace", "nn_module_stack", "custom"}:
        node.meta[key] = origin.meta[key]
    return node


def convert(node: Node, target: Any, **kwargs: Any) -> Node:
    """Give the node's users a converted copy of it."""
    graph = node.graph
    last = graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node
    with graph.inserting_after(last):
        converted = new_call(node, target, node, **kwargs)
    node.replace_all_uses_with(converted, lambda user: user is not converted)
    return converted


def user_inputs(program: ExportedProgram) -> list[Node]:
    names = program.graph_signature.user_inputs
    placeholders = program.graph.find_nodes(op="placeholder")
    return [node for node in placeholders if node.name in names and dtype_of(node)]


def dtype_of(node: Any) -> Any:
    return getattr(getattr(node, "meta", {}).get("val"), "dtype", None)


def _has_effect(node: Node) -> bool:
    return node.is_impure(impure_random=False)

"""What each instruction of a lowered model is, and how much of it is delegated."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node

from opsmith._upstream.operators import PYTORCH_NAMESPACES
from opsmith.model import quantization
from opsmith.model.places import Places, name_of, operator_of, tensors_of
from opsmith.model.results import Delegation

_BUILT_IN = (*PYTORCH_NAMESPACES, *quantization.NAMESPACES, "dim_order_ops", "et_copy")


@dataclass(frozen=True)
class Instruction:
    """A kernel's call, or a delegate's."""

    #: The operator, or the delegate.
    name: str
    #: For each call that it makes, the operator and the place.
    calls: tuple[tuple[str, str], ...]
    is_partition: bool = False


def instructions_of(lowered: Any, places: Places) -> dict[int, Instruction]:
    """Return them by their number in the method. Control flow is left out."""
    found = {}
    for node in lowered.exported_program().graph.nodes:
        if _is_call(node) or _partition(node):
            # Emitting a node leaves the number of its instruction there.
            found[node.meta.get("debug_handle", -1)] = _instruction(node, places)
    return found


def delegation_of(lowered: Any, places: Places) -> Delegation:
    nodes = [
        node
        for module in lowered.exported_program().graph_module.modules()
        if isinstance(module, GraphModule)
        for node in module.graph.nodes
    ]
    after, before = set[Node](), set[Node]()
    for node in nodes:
        if _partition(node) or not after.isdisjoint(node.all_input_nodes):
            after.add(node)
    for node in reversed(nodes):
        if _partition(node) or not before.isdisjoint(node.users):
            before.add(node)
    parts = [_instruction(node, places) for node in nodes if _partition(node)]
    left = list(filter(_is_call, nodes))
    return Delegation(
        sum(len(part.calls) for part in parts),
        len(parts),
        dict(Counter(map(_name, left)).most_common()),
        tuple(
            f"{_name(node)} in {places.of(node)}"
            for node in left
            if node in after
            and node in before
            and operator_of(node).namespace not in _BUILT_IN
        ),
    )


def _instruction(node: Node, places: Places) -> Instruction:
    if not (partition := _partition(node)):
        return Instruction(_name(node), ((_name(node), places.of(node)),))
    inside = filter(_is_call, partition.original_module.graph.nodes)
    calls = tuple((_name(call), places.of(call)) for call in inside)
    return Instruction(partition.backend_id, calls, is_partition=True)


def _partition(node: Node) -> Any:
    if "executorch_call_delegate" not in str(node.target):
        return None
    return getattr(node.graph.owning_module, node.all_input_nodes[0].name)


def _is_call(node: Node) -> bool:
    return bool(operator_of(node) and tensors_of(node))


def _name(node: Node) -> str:
    return name_of(node).partition(".")[0]

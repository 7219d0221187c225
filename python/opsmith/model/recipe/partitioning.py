"""XNNPACK's partitioner, without partitions that wait for each other or only copy."""

from collections.abc import Collection, Iterable
from typing import Any

import networkx
import torch
from executorch.backends.transforms.utils import is_param_node
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import Partition


class AcyclicPartitioner(XnnpackPartitioner):  # type: ignore[misc]
    """Upstream merges unrelated calls into one partition, which can close a cycle.

    Such a partition is split into its connected parts. Any other stays as it is,
    unless it returns a tensor and its clone: XNNPACK drops the clone, and refuses to
    return one tensor twice.
    """

    def generate_partitions(self, ep: ExportedProgram) -> list[Partition]:
        usual: list[Partition] = super().generate_partitions(ep)
        graph = networkx.DiGraph({node: list(node.users) for node in ep.graph.nodes})
        groups: list[Collection[Node]] = [
            kept for each in usual if (kept := _without_repeats(each.nodes))
        ]
        while cyclic := _in_cycles(graph, groups):
            splits = {at: _connected(graph, groups[at]) for at in cyclic}
            at = min(cyclic, key=lambda at: (len(splits[at]) == 1, len(splits[at])))
            if len(splits[at]) == 1:
                break  # Lowering reports it.
            groups[at : at + 1] = splits[at]
        if list(map(len, groups)) == [len(each.nodes) for each in usual]:
            return usual
        return [Partition(at, nodes) for at, nodes in enumerate(groups)]


class LeanPartitioner(AcyclicPartitioner):
    """A view at a partition's edge is left out, since only XNNPACK would copy it.

    Rewrites put many views around the calls that XNNPACK does not take.
    """

    def generate_partitions(self, ep: ExportedProgram) -> list[Partition]:
        kept: list[Partition] = []
        for partition in super().generate_partitions(ep):
            inside = dict.fromkeys(partition.nodes)
            while outer := [n for n in inside if _is_outer_view(n, inside, ep)]:
                inside = {node: None for node in inside if node not in outer}
            if any(node.op == "call_function" for node in inside):
                kept.append(Partition(len(kept), inside))
        return kept


def _is_outer_view(node: Node, inside: Collection[Node], ep: ExportedProgram) -> bool:
    if getattr(node.target, "__name__", "") != "aten.view_copy.default":
        return False
    source = node.all_input_nodes[0]
    if is_param_node(ep, source) or source.meta["val"].dtype != torch.float32:
        return False
    return source not in inside or not any(user in inside for user in node.users)


def _without_repeats(inside: Collection[Node]) -> list[Node]:
    """Leave out the clones of each tensor that is returned more than once."""

    def original(node: Node) -> Node:
        is_clone = node in inside and "clone" in getattr(node.target, "__name__", "")
        return original(node.all_input_nodes[0]) if is_clone else node

    returned = [original(n) for n in inside if any(u not in inside for u in n.users)]
    return [n for n in inside if original(n) is n or returned.count(original(n)) < 2]


def _in_cycles(graph: Any, groups: Iterable[Collection[Node]]) -> list[int]:
    owner = {node: at for at, group in enumerate(groups) for node in group}
    edges = [(owner.get(a, a), owner.get(b, b)) for a, b in graph.edges]
    rings = networkx.strongly_connected_components(networkx.DiGraph(edges))
    return sorted(
        at for ring in rings if len(ring) > 1 for at in ring if isinstance(at, int)
    )


def _connected(graph: Any, group: Collection[Node]) -> list[Collection[Node]]:
    parts = networkx.weakly_connected_components(graph.subgraph(group))
    return sorted((sorted(part) for part in parts), key=min)

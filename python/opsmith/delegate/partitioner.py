"""Choose the nodes that the delegate takes, by asking the registry about each."""

from collections.abc import Callable
from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.backend.partitioner import (
    DelegationSpec,
    Partitioner,
    PartitionResult,
)
from executorch.exir.backend.utils import tag_constant_data
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.passes.infra.partitioner import CapabilityBasedPartitioner
from torch.fx.passes.operator_support import create_op_support

from opsmith._upstream.operators import find_operator_if_any, operator_name
from opsmith._upstream.tracing import first_name
from opsmith.delegate.backend import OpsmithVulkan, OpsmithVulkanDryRun, planned_graph
from opsmith.delegate.graph import FEATURES_KEY
from opsmith.delegate.nodes import constants_of
from opsmith.delegate.operators import builtin_registry
from opsmith.delegate.placement import Placement
from opsmith.delegate.registry import Registry
from opsmith.delegate.report import Report
from opsmith.delegate.support import refusal

__all__ = ["RegistryPartitioner", "explain", "planned_graph"]


class RegistryPartitioner(Partitioner):  # type: ignore[misc]
    """Delegates to Vulkan every node that a registry supports.

    :param registry: The default holds the built-in entries.
    """

    _backend: type = OpsmithVulkan

    def __init__(self, registry: Registry | None = None) -> None:
        super().__init__()
        self.registry = builtin_registry() if registry is None else registry
        #: The decisions about the graph that was partitioned last.
        self.report = Report()
        self._decomposed: dict[str, str] = {}

    def ops_to_not_decompose(
        self, ep: ExportedProgram
    ) -> tuple[list[Any], Callable[[Node], bool]]:
        """Keep lowering from breaking up a node, such as a linear, that we can run."""
        constants = constants_of(ep)
        aten = [
            find_operator_if_any(name)
            for name in self.registry
            if name.startswith("aten::")
        ]
        operators = [op for op in aten if op and torch.Tag.core not in op.tags]

        def keep_whole(node: Node) -> bool:
            # The bodies of control flow are never delegated.
            if node.target not in operators or node.graph is not ep.graph:
                return False
            if reason := refusal(node, self.registry[node.target], constants):
                # Its pieces will be all that is left to report on.
                whole = operator_name(node.target)
                self._decomposed[first_name(node)] = f"it is part of {whole}: {reason}"
            return reason is None

        return operators, keep_whole

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        if self._backend is OpsmithVulkan:
            self.registry.check()
        module = exported_program.graph_module
        constants = constants_of(exported_program)
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        # begin: partition
        reasons = {
            node: refusal(node, self.registry.get(node.target), constants)
            for node in calls
        }
        supported = {node for node in calls if reasons[node] is None}
        groups = CapabilityBasedPartitioner(
            module,
            create_op_support(lambda _, node: node in supported),
            allows_single_node_partition=True,
        ).propose_partitions()
        # end: partition

        order = {node: index for index, node in enumerate(calls)}
        groups.sort(key=lambda group: min(order[node] for node in group.nodes))
        numbers = {n: i for i, group in enumerate(groups, start=1) for n in group.nodes}
        tags = {}
        for node, number in numbers.items():
            node.meta["delegation_tag"] = tag = f"opsmith_vulkan_{number}"
            node.meta[FEATURES_KEY] = self.registry[node.target]
            tags[tag] = DelegationSpec(self._backend.__name__, [])
        tag_constant_data(exported_program)
        self.report = self._report(reasons, numbers)
        self._decomposed.clear()
        return PartitionResult(exported_program, tags)

    def _report(
        self, reasons: dict[Node, str | None], numbers: dict[Node, int]
    ) -> Report:
        placements = []
        for node, reason in reasons.items():
            if reason and node.target not in self.registry:
                reason = self._decomposed.get(first_name(node), reason)
            inputs = tuple(n.name for n in node.all_input_nodes if n in reasons)
            operator = operator_name(node.target)
            placements.append(
                Placement(node.name, operator, inputs, numbers.get(node), reason)
            )
        return Report(tuple(placements))


class _DryRun(RegistryPartitioner):
    _backend = OpsmithVulkanDryRun


def explain(program: ExportedProgram, registry: Registry | None = None) -> Report:
    """Say how an exported program would be partitioned. This needs no Vulkan tools."""
    partitioner = _DryRun(registry)
    to_edge_transform_and_lower(program, partitioner=[partitioner])
    return partitioner.report

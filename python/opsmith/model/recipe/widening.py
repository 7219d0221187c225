"""Sums in float32, for the layers of 16 bits that the delegate leaves to kernels."""

from operator import attrgetter
from typing import Any

import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult, ProxyValue
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from .edits import HALVES

# Their kernels add up in the tensors' dtype, so that a long sum stops growing.
_NARROW_SUMS = ("aten::addmm", "aten::convolution")


class WideSumsPass(ExportPass):  # type: ignore[misc]
    """It runs after partitioning, so that XNNPACK keeps its calls in float16.

    Weights are converted in each call, and stay as small as they were in the file.
    """

    def call(self, graph_module: GraphModule) -> Any:
        if narrow_sums(graph_module):
            return super().call(graph_module)
        return PassResult(graph_module, False)  # Tracing it again would take time.

    def call_operator(self, op: Any, args: Any, kwargs: Any, meta: Any) -> Any:
        if not _sums_narrowly(op, meta.data):
            return super().call_operator(op, args, kwargs, meta)
        wide = tree_map_only(
            ProxyValue, lambda x: self._to(torch.float32, x, meta), args
        )
        result = super().call_operator(op, wide, kwargs, meta)
        return self._to(meta["val"].dtype, result, meta)

    def _to(self, dtype: torch.dtype, value: Any, meta: Any) -> Any:
        if not value.is_tensor():
            return value
        copy = attrgetter("dim_order_ops._to_dim_order_copy.default")(ops.edge)
        options = {"dtype": dtype, "dim_order": list(value.to_tensor().dim_order())}
        return super().call_operator(copy, (value,), options, meta)


def narrow_sums(graph_module: GraphModule) -> list[str]:
    """Name the operators of a partitioned model that would add up in 16 bits."""
    found = {
        _name(node.target)
        for module in graph_module.modules()
        if isinstance(module, GraphModule)
        for node in module.graph.nodes
        if _sums_narrowly(node.target, node.meta)
    }
    return sorted(found)


def _sums_narrowly(operator: Any, meta: dict[str, Any]) -> bool:
    return _name(operator) in _NARROW_SUMS and meta["val"].dtype in HALVES


def _name(operator: Any) -> str:
    return str(operator.name()).partition(".")[0] if hasattr(operator, "name") else ""

"""Lower an exported model to an ExecuTorch program, by a recipe."""

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack
from executorch.exir import (
    EdgeCompileConfig,
    ExecutorchBackendConfig,
    to_edge_transform_and_lower,
)
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.export import ExportedProgram

from . import edits
from .partitioning import AcyclicPartitioner, LeanPartitioner
from .widening import WideSumsPass


@dataclass(frozen=True)
class Recipe:
    """The fields are the keys of [model] in opsmith.toml. Operators go by name."""

    delegate: str = "xnnpack"
    #: Operators that the delegate must leave to kernels.
    undelegated: Sequence[str] = ()
    #: Operators outside core ATen that lowering keeps whole.
    keep: Sequence[str] = ()
    #: The families of rewrites to use.
    rewrites: Sequence[str] = ()
    #: Of the program's random numbers. Without it they differ after each loading.
    seed: int | None = None
    #: For an operator, the name of the edit that each of its calls gets.
    per_operator: Mapping[str, str] = field(default_factory=dict)
    contiguous: bool = False
    float32: bool = False
    fuse_quantization: bool = False
    #: Without it, a buffer that the model writes to loses its initial value.
    initial_state: bool = True
    #: Without it, lowering can fail with "found dependency cycles".
    acyclic: bool = True
    #: Without it, lowering can fail at a buffer that the model writes to.
    detached: bool = True
    #: Without it, linear layers and convolutions outside the delegate sum in 16 bits.
    wide_sums: bool = True

    def lower(self, exported: ExportedProgram) -> Any:
        kept, prepared = self.kept(), self.prepared(exported)
        edge = to_edge_transform_and_lower(
            prepared,
            partitioner=self.partitioners(exported),
            constant_methods=smallest_shapes(prepared),
            compile_config=EdgeCompileConfig(
                preserve_ops=kept, _core_aten_ops_exception_list=kept
            ),
        )
        return edge.to_executorch(self.backend_config())

    def kept(self) -> list[Any]:
        return edits.operators(self.keep)

    def prepared(self, exported: ExportedProgram) -> ExportedProgram:
        """Return the model after the recipe's rewrites."""
        if self.fuse_quantization or "quantized_decomposed" in edits.namespaces(
            exported
        ):
            # It defines the out variants of what the delegate does not take.
            importlib.import_module("executorch.kernels.quantized")
        if self.detached:
            edits.detach_buffers(exported)
        if self.rewrites or self.seed is not None:
            from opsmith.rewrites.applying import apply

            exported = apply(
                exported, keep=self.keep, seed=self.seed, families=self.rewrites
            )
        whole = [edits.make_contiguous] * self.contiguous
        whole += [edits.make_float32] * self.float32
        return edits.edited(exported, whole, self.per_operator)

    def partitioners(self, exported: ExportedProgram) -> list[Any]:
        if self.delegate == "none":
            return []
        left = {name.partition("::")[2].partition(".")[0] for name in self.undelegated}
        configs = [
            config
            for config in xnnpack.ALL_PARTITIONER_CONFIGS
            if config.target_name.partition(".")[0] not in left
        ]
        partitioner = AcyclicPartitioner if self.acyclic else xnnpack.XnnpackPartitioner
        return [(LeanPartitioner if self.rewrites else partitioner)(configs)]

    def backend_config(self) -> Any:
        passes = [WideSumsPass()] * self.wide_sums
        passes += [InitializedMutableBufferPass([""])] * self.initial_state
        return ExecutorchBackendConfig(
            passes=passes,
            do_quant_fusion_and_const_prop=self.fuse_quantization,
        )


def smallest_shapes(exported: ExportedProgram) -> dict[str, list[int]]:
    """Record which sizes may vary, so that a runner can refuse other shapes."""

    def smallest(size: int | torch.SymInt) -> int:
        if isinstance(size, int):
            return size
        lower = int(size.node.shape_env.bound_sympy(size.node.expr).lower)
        return lower if lower > 2 else 0  # Export says 2 where it means no minimum.

    values = {node.name: node.meta.get("val") for node in exported.graph.nodes}
    inputs = [values.get(str(name)) for name in exported.graph_signature.user_inputs]
    return {
        f"forward_min_shape_v1_{position}": [smallest(size) for size in value.shape]
        for position, value in enumerate(inputs)
        if isinstance(value, torch.Tensor) and value.dim()
    }

"""Write the model as a .pte file: ``python -m my_ops.export model.pte``."""

import torch
from executorch.exir import (
    ExecutorchBackendConfig,
    ExecutorchProgramManager,
    to_edge_transform_and_lower,
)
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

from ._generated.catalog import edge_config
from ._generated.exporting import main, smallest_shapes
from .model import example


def lower(exported: torch.export.ExportedProgram) -> ExecutorchProgramManager:
    # EDIT: add partitioners here to hand parts of the model to a delegate.
    edge = to_edge_transform_and_lower(
        exported,
        partitioner=[],
        constant_methods=smallest_shapes(exported),
        compile_config=edge_config(),
    )
    # Without this pass, a buffer that the model writes to loses its initial value.
    keep_initial_values = InitializedMutableBufferPass([""])
    return edge.to_executorch(ExecutorchBackendConfig(passes=[keep_initial_values]))


if __name__ == "__main__":
    main(example, lower)

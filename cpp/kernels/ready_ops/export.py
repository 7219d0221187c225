"""Write the model as a .pte file: ``python -m ready_ops.export model.pte``."""

import torch
from executorch.exir import ExecutorchProgramManager, to_edge_transform_and_lower

from ._generated.catalog import edge_config
from ._generated.exporting import RECIPE, main, smallest_shapes
from .model import example


def lower(exported: torch.export.ExportedProgram) -> ExecutorchProgramManager:
    # RECIPE follows [model] in opsmith.toml. It hands what it can to XNNPACK.
    # EDIT: for another backend, put its partitioner in the empty list.
    edge = to_edge_transform_and_lower(
        RECIPE.prepared(exported),
        partitioner=[] + RECIPE.partitioners(exported),
        constant_methods=smallest_shapes(exported),
        compile_config=edge_config(*RECIPE.kept()),
    )
    return edge.to_executorch(RECIPE.backend_config())


if __name__ == "__main__":
    main(example, lower)

"""What the fork server does once, so that no lowering has to."""

import functools
import importlib

import torch

from opsmith._upstream.hastening import hasten_export
from opsmith._upstream.log import silence_upstream
from opsmith.rewrites.registry import rewrites_in

#: PyTorch's own choice, for a fork that times it.
THREADS = torch.get_num_threads()


def rehearse() -> None:
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    hasten_export()
    warm_up()
    importlib.import_module("executorch.runtime")
    rewrites_in(None)


@functools.cache
def warm_up() -> None:
    """The first lowering spends seconds on imports and caches, which a fork would lose."""
    silence_upstream()
    from executorch.backends.xnnpack.partition import xnnpack_partitioner
    from executorch.exir import to_edge_transform_and_lower

    shapes = ({0: torch.export.Dim("rows", max=4)},)
    exported = torch.export.export(
        torch.nn.ReLU(), (torch.ones(2, 2),), dynamic_shapes=shapes
    )
    partitioner = [xnnpack_partitioner.XnnpackPartitioner()]
    to_edge_transform_and_lower(exported, partitioner=partitioner).to_executorch()

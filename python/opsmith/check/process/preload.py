"""What the fork server does once, so that no stage has to."""

import importlib

import torch

from opsmith._upstream.hastening import hasten_export
from opsmith._upstream.tracing import COMPILE_MODULES, EXPORT_MODULES, lighten_inductor

#: PyTorch's own choice, which a fork goes back to.
THREADS = torch.get_num_threads()


def for_all() -> None:
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    importlib.import_module("opsmith.check.process.fork")


def for_fake() -> None:
    for module in COMPILE_MODULES:
        importlib.import_module(module)
    x = torch.ones(2, 2)
    quick = ("test_schema", "test_faketensor")
    torch.library.opcheck(torch.ops.aten.mm.default, (x, x), test_utils=quick)


def for_compile() -> None:
    """Fill the tracers' caches, on a built-in operator.

    Nothing here may trace a gradient. In a CUDA build that starts autograd's threads, and
    then no fork can differentiate.
    """
    lighten_inductor()
    x = torch.ones(2, 2)
    torch.compile(lambda a: a @ a, fullgraph=True)(x)
    torch.compiler.reset()


def for_export() -> torch.export.ExportedProgram:
    for module in EXPORT_MODULES:
        importlib.import_module(module)
    hasten_export()
    shapes = ({0: torch.export.Dim("rows", max=4)},)
    return torch.export.export(
        torch.nn.ReLU(), (torch.ones(2, 2),), dynamic_shapes=shapes
    )


def for_lowering() -> None:
    from executorch.exir import to_edge_transform_and_lower

    to_edge_transform_and_lower(for_export()).to_executorch()

"""The work that every check shares, done once before the worker forks."""

import gc
import importlib


def import_frameworks(imports: str) -> int:
    """Import what a group of stages needs, and return PyTorch's thread count."""
    gc.disable()  # Imports make many objects and free none.
    try:
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # A thread pool does not survive a fork.
        from opsmith._upstream.tracing import COMPILE_MODULES, EXPORT_MODULES

        modules = {
            "torch": (),
            "compile": COMPILE_MODULES,
            "export": EXPORT_MODULES,
            "executorch": ("executorch.exir", *EXPORT_MODULES),
        }
        for module in (*modules[imports], "opsmith.check.process.fork"):
            importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()
    return threads


def rehearse(imports: str) -> None:
    """Fill the tracers' caches on a built-in operator, to make later checks quick."""
    import torch

    from opsmith._upstream.tracing import lighten_inductor

    x = torch.ones(2, 2)
    if imports == "compile":
        lighten_inductor()
        torch.library.opcheck(
            torch.ops.aten.mm.default, (x.clone().requires_grad_(), x)
        )
        torch.compile(lambda a: a @ a, fullgraph=True)(x)
        torch.compiler.reset()
    elif imports in ("export", "executorch"):
        shapes = ({0: torch.export.Dim("rows", max=4)},)
        exported = torch.export.export(torch.nn.ReLU(), (x,), dynamic_shapes=shapes)
        if imports == "executorch":
            from executorch.exir import to_edge_transform_and_lower

            to_edge_transform_and_lower(exported).to_executorch()

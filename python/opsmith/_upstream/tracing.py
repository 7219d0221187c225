"""Fake tensors, export and Inductor."""

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from opsmith._upstream.operators import Operator, has_fake_kernel, is_custom

#: What each kind of tracing would import on first use.
EXPORT_MODULES = ("torch._dynamo", "torch.export._trace")
COMPILE_MODULES = (
    "torch._dynamo",
    "torch._inductor.compile_fx",
    "torch.testing._internal.optests",
)
#: The module with ``tree_leaves`` and ``tree_map_only``, for generated scripts.
PYTREE = "torch.utils._pytree"

#: An assertion that tracing records, where ``assert`` would fix a size.
check: Callable[..., None] = torch._check


def fake_mode() -> Any:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    # With fallback kernels, a missing fake kernel would be papered over.
    return FakeTensorMode(
        shape_env=ShapeEnv(), allow_fallback_kernels=False, static_shapes=True
    )


def fake_mode_of(tensor: Any) -> Any:
    return tensor.fake_mode


def operator_at_fault(error: BaseException) -> Operator | None:
    """Find the innermost custom operator that was running when ``error`` was raised."""
    running = [
        value
        for frame, _ in traceback.walk_tb(error.__traceback__)
        for value in (frame.f_locals.get("self"), frame.f_locals.get("func"))
        if is_custom(value)
    ]
    return running[-1] if running else None


def lacks_fake_kernel(operator: Operator, error: BaseException) -> bool:
    from torch._subclasses.fake_tensor import UnsupportedOperatorException

    # torch.library.custom_op registers a stand-in that raises.
    if isinstance(error, UnsupportedOperatorException) or "no fake impl" in str(error):
        return True
    return not has_fake_kernel(operator)


def is_aten_dialect(node: Node) -> bool:
    """Tell a node of ``torch.export`` from one that lowering has rewritten."""
    return isinstance(node.target, Operator)


def first_name(node: Node) -> str:
    """Return the name of the exported node that this one was made from."""
    source: Any = node
    earlier = node.meta.get("from_node")
    while earlier:
        source = earlier[0]
        earlier = source.from_node
    return str(source.name)


def lighten_inductor() -> None:
    """Skip the start-up work that a graph of one custom operator does not need."""
    from torch._inductor import config

    config.compile_threads = 1
    config.cpp.vec_isa_ok = True  # Otherwise it compiles test programs for ten seconds.
    # Its cache does not know that a fake kernel was edited.
    config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False


def write_stamp(tensor: torch.Tensor) -> tuple[int, int]:
    """Return what changes when a tensor is replaced or written to."""
    return id(tensor), 0 if tensor.is_inference() else tensor._version

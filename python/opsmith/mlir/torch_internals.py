"""The private parts of PyTorch that this package alone touches."""

import traceback
from collections.abc import Iterator
from typing import Any, TypeAlias

import sympy
import torch
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.utils._sympy import functions as _functions

from opsmith.torch_internals import has_fake_kernel

Operator: TypeAlias = torch._ops.OpOverload
Overloads: TypeAlias = torch._ops.OpOverloadPacket

#: PyTorch's own sympy functions, each with the arith operation that computes it.
SIZE_FUNCTIONS = {
    _functions.FloorDiv: "floordivsi",
    _functions.CleanDiv: "floordivsi",
    _functions.Mod: "remsi",
    _functions.PythonMod: "floormod",
    _functions.Max: "maxsi",
    _functions.Min: "minsi",
}


def schema_of(operator: Operator) -> torch.FunctionSchema:
    return operator._schema


def is_custom(operator: object) -> bool:
    return isinstance(operator, Operator) and operator.namespace not in (
        "aten",
        "prim",
        "prims",
    )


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
    # torch.library.custom_op registers a stand-in that raises.
    if isinstance(error, UnsupportedOperatorException) or "no fake impl" in str(error):
        return True
    return not has_fake_kernel(operator)


def fake_mode_of(tensor: Any) -> Any:
    return tensor.fake_mode


def expression(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def example_size(size: int | torch.SymInt) -> int | None:
    """Return a size's value for the example inputs; ``None`` if it depends on data."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def size_guards(tensor: Any) -> Iterator[sympy.Expr]:
    """List what tracing assumed about the sizes of a fake tensor and its siblings."""
    environment = tensor.fake_mode.shape_env
    for guard in environment.guards if environment else ():
        yield environment.replace(guard.expr)

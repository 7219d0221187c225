"""Every use that the delegate makes of PyTorch's and ExecuTorch's private attributes."""

from typing import Any

import torch
from torch.fx import Node

from opsmith import torch_internals


def operator_name(target: Any) -> str:
    """Name an operator alike in every dialect: ``aten::add.Tensor``, ``aten::relu``."""
    if isinstance(target, str):
        return target.removesuffix(".default")
    if not is_operator(target):
        return str(getattr(target, "__name__", target))
    schema = schema_of(target)
    return f"{schema.name}.{schema.overload_name}".removesuffix(".")


def is_operator(target: Any) -> bool:
    """Tell an overload, in any dialect, from a packet of them and from a function."""
    return isinstance(_unwrapped(target), torch._ops.OpOverload)


def is_aten_dialect(node: Node) -> bool:
    """Tell a node of ``torch.export`` from one that lowering has rewritten."""
    return isinstance(node.target, torch._ops.OpOverload)


def find_operator(name: str) -> Any | None:
    """Return the overload of that name, if this process has it."""
    try:
        return torch_internals.find_operator(name)
    except AttributeError:
        return None


def schema_of(operator: Any) -> torch.FunctionSchema:
    schema: torch.FunctionSchema = _unwrapped(operator)._schema
    return schema


def _unwrapped(target: Any) -> Any:
    """ExecuTorch's edge dialect wraps each of PyTorch's overloads."""
    is_wrapper = type(target).__module__.startswith("executorch.")
    return getattr(target, "_op", target) if is_wrapper else target


def upper_bound(size: int | torch.SymInt) -> int:
    """Return the largest value of a size, which may be dynamic.

    :raises OverflowError: The size has no bound.
    """
    if isinstance(size, int):
        return size
    bound = size.node.shape_env.bound_sympy(size.node.expr).upper
    if not bound.is_Integer:
        raise OverflowError(f"the dynamic size {size} has no max")
    return int(bound)


def size_key(size: int | torch.SymInt) -> int | str:
    """Return a fixed size as it is, and a dynamic one as its formula."""
    if isinstance(size, int):
        return size
    formula = size.node.expr
    return int(formula) if formula.is_Integer else str(formula)


def first_name(node: Node) -> str:
    """Return the name of the exported node that this one was made from."""
    source: Any = node
    earlier = node.meta.get("from_node")
    while earlier:
        source = earlier[0]
        earlier = source.from_node
    return str(source.name)

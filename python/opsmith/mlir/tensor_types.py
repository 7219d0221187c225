"""PyTorch's tensor types in MLIR's terms, and the bridge between the two dialects."""

import torch
from torch_mlir import ir

from opsmith.mlir.errors import CompileError

# MLIR's integers have no sign; the operations on them do.
_ELEMENTS = {
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
}


def check_dtype(name: str, dtype: torch.dtype) -> None:
    if dtype not in _ELEMENTS:
        supported = ", ".join(str(key).removeprefix("torch.") for key in _ELEMENTS)
        raise CompileError(f"The dtype of {name} is {dtype}. Use one of: {supported}.")


def element_type(dtype: torch.dtype) -> ir.Type:
    check_dtype("a tensor", dtype)
    return ir.Type.parse(_ELEMENTS[dtype])


def builtin_type(fake: torch.Tensor) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_size()
    shape = [size if isinstance(size, int) else dynamic for size in fake.shape]
    return ir.RankedTensorType.get(shape, element_type(fake.dtype))


def bridge(name: str, value: ir.Value, to: ir.Type) -> ir.Value:
    """Build a ``torch_c`` cast, which has no Python class in the wheel."""
    return ir.Operation.create(f"torch_c.{name}", results=[to], operands=[value]).result

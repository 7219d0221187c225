"""A model's inputs and outputs, as the example of a packed folder spells them in C++."""

import math

from opsmith.model.ports import Port
from opsmith.project.dtypes import DTYPES
from opsmith.system.literals import cpp_number

_ATEN = "executorch::aten::"
# A std::vector<bool> has no data().
_ELEMENTS = {"Half": f"{_ATEN}Half", "BFloat16": f"{_ATEN}BFloat16", "bool": "uint8_t"}
_PARTS = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


def element(port: Port) -> str:
    name = DTYPES[_real_dtype(port)].element
    return _ELEMENTS.get(name, name)


def count(port: Port) -> int:
    """A complex number takes two elements."""
    return math.prod(port.shape) * (1 + (port.dtype in _PARTS))


def layout(port: Port) -> str:
    """Return what ``from_blob`` takes after the data."""
    order = list(port.dim_order)
    strides = [
        math.prod(max(1, port.shape[inner]) for inner in order[order.index(dim) + 1 :])
        for dim in sorted(order)
    ]
    lists = [port.shape] + [strides] * (not port.is_contiguous)
    kind = "Complex" * (port.dtype in _PARTS) + DTYPES[_real_dtype(port)].scalar_type
    braced = (f"{{{', '.join(map(str, each))}}}" for each in lists)
    return ", ".join([*braced, f"{_ATEN}ScalarType::{kind}"])


def scalar(port: Port) -> str:
    if type(port.value) is int:
        return f"int64_t{{{port.value}}}"
    if isinstance(port.value, bool | float):
        return cpp_number(port.value)
    return "executorch::runtime::EValue()"


def _real_dtype(port: Port) -> str:
    return _PARTS.get(str(port.dtype), str(port.dtype))

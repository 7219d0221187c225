"""Calls with other dtypes."""

from collections.abc import Callable, Iterator

import torch

from opsmith.check.variations.call import Call, Kind
from opsmith.check.variations.order import has_no_ties
from opsmith.model.places import dtype_name

_OTHER_DTYPES = (torch.float64, torch.float16, torch.bfloat16, torch.int32)


def dtype_variations(sample: Call) -> Iterator[Call]:
    floats = [
        name for name, tensor in sample.tensors.items() if tensor.is_floating_point()
    ]
    for dtype in _OTHER_DTYPES if floats else ():
        yield as_dtype(sample, dtype)
    for name, tensor in sample.tensors.items():
        if floats != [name]:
            wide, narrow = (
                (torch.float64, torch.float32)
                if name in floats
                else (torch.int64, torch.int32)
            )
            other = narrow if tensor.dtype == wide else wide
            how = f"{name} as {dtype_name(other)}"
            yield sample.varied(Kind.DTYPE, how, _converter(other), only=name)
        if name in floats and len(floats) > 1 and tensor.dtype != torch.float16:
            to_half = _converter(torch.float16)
            yield sample.varied(Kind.DTYPE, f"{name} as float16", to_half, only=name)


def as_dtype(sample: Call, dtype: torch.dtype) -> Call:
    return sample.varied(
        Kind.DTYPE,
        f"{dtype_name(dtype)} tensors",
        lambda tensor: (
            converted(tensor, dtype) if tensor.is_floating_point() else tensor
        ),
    )


def converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    is_truncated = tensor.is_floating_point() and not dtype.is_floating_point
    if is_truncated and has_no_ties(tensor):  # Truncating would make some.
        tensor = tensor.unique(return_inverse=True)[1] - (tensor < 0).sum()
    return tensor.to(dtype)


def _converter(dtype: torch.dtype) -> Callable[[torch.Tensor], torch.Tensor]:
    return lambda tensor: tensor.to(dtype)

"""Count the work of a call in steps, which unlike seconds are the same on every run.

A step is an element that the reference computes, or a branch that the core takes.
"""

import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

from opsmith._upstream import interpreting
from opsmith._upstream.operators import Operator

_STEPS_OF_A_FUNCTION = 2000
_STEPS_OF_A_LINE = 100
# So many products are a step.
_VECTOR = 2
# Triton's interpreter takes half a millisecond for a line of a kernel.
_STEPS_OF_AN_INTERPRETED_LINE = 16_000
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<",
)


class TooMuchWork(BaseException):
    """It is no Exception, so that a reference cannot take it for an error of its own."""


class Meter(TorchFunctionMode):
    """Counts PyTorch's elements, and the lines of the author's Python."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.steps, self._limit = 0, limit
        #: Whether Triton's interpreter has run a kernel.
        self.has_interpreted = False
        self._tracers: list[Any] = []

    def __enter__(self) -> Self:
        self._tracers.append(sys.gettrace())
        sys.settrace(self._on_call)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        sys.settrace(self._tracers.pop())
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if isinstance(func, Operator):  # A kernel in Python has its steps too.
            with self:
                result = redispatch_function(func, types, args, kwargs or {})
        else:
            result = func(*args, **kwargs or {})
        self._add(_products(getattr(func, "__name__", ""), args, result) // _VECTOR)
        for each in result if isinstance(result, tuple) else [result]:
            if isinstance(each, torch.Tensor):
                self._add(_STEPS_OF_A_FUNCTION + each.numel())
        return result

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        if frame.f_code.co_filename.startswith(_LIBRARIES):
            return None
        if frame.f_globals.get("__name__", "").startswith("triton."):
            return None
        is_kernel = interpreting.is_kernel(frame)
        self.has_interpreted |= is_kernel
        weight = _STEPS_OF_AN_INTERPRETED_LINE if is_kernel else _STEPS_OF_A_LINE

        def on_line(*_: Any) -> Any:
            self._add(weight)
            return on_line

        return on_line

    def _add(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._limit:
            raise TooMuchWork


def _products(name: str, args: Any, result: Any) -> int:
    """Count the multiplications that neither an argument's size nor the result's shows."""
    if len(args) < 2 or not all(map(torch.is_tensor, (result, *args[:2]))):
        return 0
    first, second = args[:2]
    if not first.dim() or not second.dim() or not second.numel():
        return 0
    if name in ("matmul", "__matmul__", "mm", "bmm", "linear", "cdist"):
        return int(result.numel() * first.shape[-1])
    if name.startswith("conv"):
        return int(result.numel() * second.numel() // len(second))
    if name == "scaled_dot_product_attention":
        return int(first.numel() * second.shape[-2] * 8)
    return 0

"""Triton's interpreter, which runs a kernel on the CPU with NumPy."""

import importlib
import importlib.util
import os
import sys
import traceback
from types import FrameType
from typing import Any

import torch._functorch.config
from torch._subclasses.fake_tensor import is_fake


def is_switched_on() -> bool:
    is_asked_for = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on")
    return is_asked_for and importlib.util.find_spec("triton") is not None


def was_needed(error: BaseException) -> bool:
    """Tell whether Triton raised this, and was imported without its interpreter."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    if not any(f.f_globals.get("__name__", "").startswith("triton.") for f in frames):
        return False
    # Triton's own library is made of kernels too.
    return type(sys.modules["triton.language"].sum).__name__ != "InterpretedFunction"


def is_kernel(frame: FrameType) -> bool:
    """Tell whether the interpreter is running this function."""
    caller = frame.f_back.f_globals.get("__name__") if frame.f_back else None
    return caller == "triton.runtime.interpreter"


def allow_tracing() -> None:
    """Let a ``triton_op`` be traced, as it is on a GPU.

    There a launch on fake tensors is only recorded. The interpreter would run it.
    """
    function = importlib.import_module("triton.runtime.interpreter").InterpretedFunction
    run = function.run

    def run_unless_fake(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_traced = any(map(is_fake, (*args, *kwargs.values())))
        return None if is_traced else run(self, *args, **kwargs)

    function.run = run_unless_fake
    # Nothing could compile the launch, so the operator has to stay whole.
    torch._functorch.config.decompose_custom_triton_ops = False

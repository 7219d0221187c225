"""Build, load and describe ``opsmith::aqlm_linear``."""

import functools

import torch

from opsmith.build import build_project
from opsmith.paths import cpp_dir


@functools.cache
def load_torch_kernels() -> None:
    """Register the operator with PyTorch, compiling it on first use."""
    build_project(cpp_dir("aqlm"), targets=["aqlm_torch"]).load("aqlm_torch")
    torch.library.register_fake("opsmith::aqlm_linear", _fake_linear)
    torch.library.register_autograd("opsmith::aqlm_linear", _refuse_backward)


def load_executorch_kernels() -> None:
    """Register the kernel with ExecuTorch, so that this process can run a ``.pte``."""
    build_project(cpp_dir("aqlm"), targets=["aqlm_executorch"]).load("aqlm_executorch")


def _fake_linear(
    x: torch.Tensor,
    codes: torch.Tensor,
    codebooks: torch.Tensor,
    scales: torch.Tensor,
    bias: torch.Tensor | None,
    in_features: int,
    format: int,
    precision: str,
) -> torch.Tensor:
    torch._check(
        x.dim() > 0 and x.shape[-1] == in_features,
        lambda: f"x must have {in_features} features, got shape {list(x.shape)}",
    )
    return x.new_empty(*x.shape[:-1], scales.shape[0] * codebooks.shape[2])


def _refuse_backward(context: object, gradient: torch.Tensor) -> None:
    # Without this PyTorch would only warn, and drop the gradient.
    raise NotImplementedError(
        "opsmith::aqlm_linear has no gradient; it is for inference."
    )

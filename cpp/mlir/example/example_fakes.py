"""Fake kernels of the ``mlir_example`` operators. Load their library first."""

import torch


# begin: fakes
@torch.library.register_fake("mlir_example::softsign")
def fake_softsign(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape)


@torch.library.register_fake("mlir_example::count_positive")
def fake_count_positive(x: torch.Tensor) -> torch.Tensor:
    torch._check(x.dim() == 2, lambda: f"x must be a matrix, got {x.dim()} dimensions")
    return x.new_empty(x.shape[0], dtype=torch.int32)
    # end: fakes

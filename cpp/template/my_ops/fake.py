"""The fake kernel: what export and torch.compile run in place of the real one."""

import torch


# begin: fake
@torch.library.register_fake("my_ops::scaled_add")
def scaled_add_fake(x: torch.Tensor, y: torch.Tensor, alpha: float) -> torch.Tensor:
    # EDIT: say what plan() in core/kernel.cpp says. Results are always contiguous.
    torch._check(y.shape == x.shape, lambda: "y must have the shape of x")
    return x.new_empty(x.shape)


# end: fake

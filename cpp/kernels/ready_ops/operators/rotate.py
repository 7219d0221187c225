"""Complex numbers, stored as pairs, times others that may broadcast but for the last size."""

from typing import Any

import torch


def reference(
    pairs: torch.Tensor, real: torch.Tensor, imag: torch.Tensor
) -> torch.Tensor:
    a, b = pairs.unbind(-1)
    if real.shape != imag.shape or (real.dim(), real.shape[-1]) != (
        a.dim(),
        a.shape[-1],
    ):
        raise ValueError(
            "real and imag must have the rank and the last size of the numbers."
        )
    real, imag = real.expand(a.shape), imag.expand(a.shape)
    return torch.stack([a * real - b * imag, a * imag + b * real], -1).contiguous()


def samples() -> list[dict[str, Any]]:
    real, imag = torch.randn(2, 3, 1, 9)
    return [{"pairs": torch.randn(3, 4, 9, 2), "real": real, "imag": imag}]


def fake(pairs: torch.Tensor, real: torch.Tensor, imag: torch.Tensor) -> torch.Tensor:
    return pairs.new_empty(pairs.shape)

"""A Fourier transform along one dimension. Swapping the parts inverts it.

A line that is not finite gives NaN throughout.
"""

from typing import Any

import torch


def reference(
    real: torch.Tensor, imag: torch.Tensor, dim: int
) -> tuple[torch.Tensor, torch.Tensor]:
    if real.shape != imag.shape or not real.shape[dim]:
        raise ValueError("real and imag must have one shape, with at least one point.")
    if not real.numel():
        return fake(real, imag, dim)
    signal = torch.complex(real.double(), imag.double())
    spectrum = torch.fft.fft(signal, dim=dim).cfloat()
    is_bad = ~signal.isfinite().all(dim, keepdim=True)
    spectrum = spectrum.masked_fill(is_bad, complex(torch.nan, torch.nan))
    return spectrum.real.contiguous(), spectrum.imag.contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"real": torch.randn(shape), "imag": torch.randn(shape), "dim": dim}
        for shape, dim in (((120, 9), 0), ((2, 28), -1))
    ]


def fake(
    real: torch.Tensor, imag: torch.Tensor, dim: int
) -> tuple[torch.Tensor, torch.Tensor]:
    return real.new_empty(real.shape), real.new_empty(real.shape)

"""The inverse of rfft, times the length.

A line that is not finite gives NaN throughout.
"""

from typing import Any

import torch


def reference(real: torch.Tensor, imag: torch.Tensor, length: int) -> torch.Tensor:
    if real.shape != imag.shape or length < 1 or real.shape[-1:] != (length // 2 + 1,):
        raise ValueError("real and imag must hold the frequencies of that length.")
    if not real.numel():
        return fake(real, imag, length)
    is_ignored = 2 * torch.arange(real.shape[-1]) % length == 0
    spectrum = torch.complex(real.double(), imag.double().masked_fill(is_ignored, 0))
    signal = torch.fft.irfft(spectrum, length, norm="forward").float()
    return signal.masked_fill(
        ~spectrum.isfinite().all(-1, True), torch.nan
    ).contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"real": torch.randn(9, 61), "imag": torch.randn(9, 61), "length": 120},
        {"real": torch.randn(2, 11), "imag": torch.randn(2, 11), "length": 21},
    ]


def fake(real: torch.Tensor, imag: torch.Tensor, length: int) -> torch.Tensor:
    return real.new_empty(*real.shape[:-1], length)

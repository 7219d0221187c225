"""The inverse of rfft, times the length."""

from typing import Any

import torch


def reference(real: torch.Tensor, imag: torch.Tensor, length: int) -> torch.Tensor:
    if real.shape != imag.shape or length < 1 or real.shape[-1:] != (length // 2 + 1,):
        raise ValueError("real and imag must hold the frequencies of that length.")
    if not real.numel():
        return fake(real, imag, length)
    spectrum = torch.complex(real.double(), imag.double())
    return torch.fft.irfft(spectrum, length, norm="forward").float().contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"real": torch.randn(9, 61), "imag": torch.randn(9, 61), "length": 120},
        {"real": torch.randn(2, 11), "imag": torch.randn(2, 11), "length": 21},
    ]


def fake(real: torch.Tensor, imag: torch.Tensor, length: int) -> torch.Tensor:
    return real.new_empty(*real.shape[:-1], length)

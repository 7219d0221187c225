"""The lower half of the spectrum of each line of reals, as its two parts.

A line that is not finite gives NaN throughout.
"""

from typing import Any

import torch


def reference(signal: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    if not signal.dim() or not signal.shape[-1]:
        raise ValueError("signal must have at least one point.")
    if not signal.numel():
        return fake(signal)
    spectrum = torch.fft.rfft(signal.double()).cfloat()
    spectrum[~signal.isfinite().all(-1)] = complex(torch.nan, torch.nan)
    return spectrum.real.contiguous(), spectrum.imag.contiguous()


def samples() -> list[dict[str, Any]]:
    return [{"signal": torch.randn(shape)} for shape in ((9, 120), (2, 21), (3, 134))]


def fake(signal: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (*signal.shape[:-1], signal.shape[-1] // 2 + 1)
    return signal.new_empty(shape), signal.new_empty(shape)

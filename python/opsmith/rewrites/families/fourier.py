"""Every Fourier transform, from the one that takes reals and that ExecuTorch has."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..registry import register
from ..tensors import along, joined, parts, positions

aten = torch.ops.aten

_REAL, _COMPLEX = aten._fft_r2c.default, aten._fft_c2c.default
_TO_REAL = aten._fft_c2r.default


def _scaled(result: Tensor, sizes: Sequence[Any], normalization: int) -> Tensor:
    """PyTorch's codes are 0 for none, 1 for the root of the length, 2 for the length."""
    if not normalization:
        return result
    count = torch.full((1,), math.prod(sizes), dtype=result.dtype.to_real())
    return result * count.pow(-normalization / 2)


@register(_REAL)
def forward_by_dimension(
    signal: Tensor, dims: list[int], normalization: int, onesided: bool
) -> Any:
    if not onesided:
        number = signal.to(signal.dtype.to_complex())
        return _COMPLEX(number, dims, normalization, True)
    if len(dims) == 1 and not normalization:
        return NotImplemented
    spectrum = _COMPLEX(_REAL(signal, dims[-1:], 0, True), dims[:-1], 0, True)
    return _scaled(spectrum, [signal.shape[dim] for dim in dims], normalization)


@register(_COMPLEX)
def complex_by_dimension(
    signal: Tensor, dims: list[int], normalization: int, forward: bool
) -> Any:
    if len(dims) == 1 and not normalization:
        return NotImplemented
    for dim in dims:
        signal = _COMPLEX(signal, [dim], 0, forward)
    return _scaled(signal, [signal.shape[dim] for dim in dims], normalization)


@register(_TO_REAL)
def inverse_by_dimension(
    spectrum: Tensor, dims: list[int], normalization: int, length: Any
) -> Any:
    if len(dims) == 1 and not normalization:
        return NotImplemented
    signal = _TO_REAL(_COMPLEX(spectrum, dims[:-1], 0, False), dims[-1:], 0, length)
    return _scaled(signal, [signal.shape[dim] for dim in dims], normalization)


@register(_REAL)
def of_reals(signal: Tensor, dims: list[int], *_: Any) -> Any:
    """The kernel takes only the usual layout, which only the last dimension gives."""

    def transformed(lines: Tensor) -> Tensor:
        spectrum = _REAL(lines, [lines.dim() - 1], 0, True)
        return torch.view_as_complex(torch.view_as_real(spectrum))

    return along(transformed, signal, dims[0])


def _half_spectrum(lines: Tensor) -> tuple[Tensor, Tensor]:
    return parts(_REAL(lines, [lines.dim() - 1], 0, True))


def _mirrored(even: Tensor, odd: Tensor, length: Any) -> Tensor:
    """Return ``even - odd`` at every frequency, given both at the lower half."""
    at, half = torch.arange(length), even.shape[-1]
    both = torch.cat([even - odd, even + odd], -1)
    return both.index_select(-1, torch.where(at < half, at, half + length - at))


@register(_COMPLEX)
def of_two_reals(signal: Tensor, dims: list[int], _: int, forward: bool) -> Any:
    """The transform of a + ib is that of a, plus i times that of b."""

    def transformed(lines: Tensor) -> Tensor:
        (a, b), (c, d) = map(_half_spectrum, parts(lines))
        b, d = (-b, d) if forward else (b, -d)
        return joined(
            _mirrored(a, d, lines.shape[-1]), _mirrored(c, b, lines.shape[-1])
        )

    return along(transformed, signal, dims[0])


@register(_TO_REAL)
def by_hartley(spectrum: Tensor, dims: list[int], _: int, length: Any) -> Any:
    """The Hartley transform, Re F - Im F, is real and is its own inverse."""

    def transformed(lines: Tensor) -> Tensor:
        real, imag = parts(lines[..., : length // 2 + 1])
        at = positions(imag, -1)
        imag = imag.masked_fill((at == 0) | (2 * at == length), 0)
        return _mirrored(*_half_spectrum(_mirrored(real, imag, length)), length)

    return along(transformed, spectrum, dims[0])


@register(aten.istft.default)
def overlap_add(
    spectrum: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    """Unlike PyTorch's, it does not check that the windows overlap, which needs values."""
    hop, width = hop_length or n_fft // 4, win_length or n_fft
    window = torch.ones(width, dtype=spectrum.real.dtype) if window is None else window
    left = (n_fft - width) // 2
    window = aten.constant_pad_nd(window, [left, n_fft - width - left])
    invert = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = invert(spectrum.mT, n_fft, norm="ortho" if normalized else None)
    count, hops = frames.shape[-2], -(-n_fft // hop)

    def summed(frames: Tensor) -> Any:
        frames = aten.constant_pad_nd(frames, [0, hops * hop - n_fft])
        first, *others = (
            aten.constant_pad_nd(part, [0, 0, at, hops - 1 - at])
            for at, part in enumerate(frames.split(hop, -1))
        )
        return sum(others, first).flatten(-2)

    start, total = n_fft // 2 * center, n_fft + hop * (count - 1)
    end = total - start if length is None else torch.sym_min(start + length, total)
    weights = summed((window * window).expand(count, n_fft))[start:end]
    signal = summed(frames * window)[..., start:end] / weights
    if length is None:
        return signal
    return aten.constant_pad_nd(signal, [0, start + length - end])


@register(aten.pad.default, needed=False)
def reflected(
    signal: Tensor, pad: Any, mode: str = "constant", value: Any = None
) -> Any:
    """stft pads so. The usual decomposition looks up every sample, and takes most of the time."""
    if (
        mode != "reflect"
        or len(pad) != 2
        or not all(type(n) is int and n > 0 for n in pad)
    ):
        return NotImplemented
    before = torch.arange(pad[0], 0, -1)
    after = signal.shape[-1] - 2 - torch.arange(pad[1])
    ends = [signal.index_select(-1, at) for at in (before, after)]
    return torch.cat([ends[0], signal, ends[1]], -1)

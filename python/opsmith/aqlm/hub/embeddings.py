"""The grids, of 8 or 4 bits, on which an exported program stores its embedding and head."""

import torch

from opsmith.errors import OpsmithError

#: How many neighbours in a row share one scale.
GROUP = 32
_LARGEST = 127
_SMALLEST_EXPONENT = -126
_ROWS_AT_ONCE = 4096
# With 4 bits a scale is 2 ** (exponent / 8 - 12), and a value is 16 * nibble + 8.
_EXPONENTS_AN_OCTAVE = 8
_OCTAVES_DOWN = 12
_LARGEST_NIBBLE_VALUE = 120
# Smaller scales clip a group's largest weight, and may still be better for the whole.
_CLIPPINGS = 4


def to_bytes(table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Split ``[rows, width]`` into int8 values, and an int8 exponent for each group.

    A weight is ``value * 2**exponent``. Scales are powers of two so that every float
    dtype holds the result exactly, and rounding it a second time changes nothing.
    Rows are padded with zeros to whole groups.
    """
    values, exponents = [], []
    for rows in table.detach().split(_ROWS_AT_ONCE):
        groups = _grouped(rows)
        peak = groups.abs().amax(2, keepdim=True)
        exponent = (peak / _LARGEST).log2().ceil().clamp(min=_SMALLEST_EXPONENT)
        values.append((groups / exponent.exp2()).round().to(torch.int8).flatten(1))
        exponents.append(exponent.squeeze(2).to(torch.int8))
    return torch.cat(values), torch.cat(exponents)


def to_nibbles(table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """As :func:`to_bytes`, with uint8 values: a group's first half is their low 4 bits."""
    values, exponents = [], []
    for rows in table.detach().split(_ROWS_AT_ONCE):
        groups = _grouped(rows)
        peak = groups.abs().amax(2, keepdim=True)
        octaves = (peak / _LARGEST_NIBBLE_VALUE).log2() + _OCTAVES_DOWN
        widest = (octaves * _EXPONENTS_AN_OCTAVE).ceil()
        if widest.max() > _LARGEST:
            raise OpsmithError(f"An embedding with {peak.max():g} in it needs 8 bits.")
        tried = (widest - torch.arange(_CLIPPINGS)).clamp(min=-128)
        scales = _nibble_scales(tried)[..., None]
        nibbles = (groups[:, :, None] / (16 * scales)).floor().clamp(-8, 7)
        errors = ((16 * nibbles + 8) * scales - groups[:, :, None]).square().sum(3)
        best = errors.argmin(2, keepdim=True)
        low, high = nibbles.take_along_dim(best[..., None], 2).char().chunk(2, 3)
        values.append((low & 15 | high << 4).view(torch.uint8).flatten(1))
        exponents.append(tried.gather(2, best).squeeze(2).to(torch.int8))
    return torch.cat(values), torch.cat(exponents)


def to_planes(values: torch.Tensor) -> torch.Tensor:
    """Split what :func:`to_bytes` gives into uint8 ``[2, rows, width / 2]``.

    Those are the high nibbles and the low ones, each laid out as :func:`to_nibbles` does.
    """
    first, second = values.view(torch.uint8).unflatten(1, (-1, GROUP)).chunk(2, 2)
    return torch.stack([first >> 4 | second & 240, first & 15 | second << 4]).flatten(2)


def from_bytes(
    values: torch.Tensor, exponents: torch.Tensor, width: int
) -> torch.Tensor:
    """Return the float32 rows that bytes, nibbles or planes describe."""
    scales = exponents.float().exp2()
    if values.dim() == 3:
        high, low = values.unflatten(2, (-1, GROUP // 2))
        halves = [high << 4 | low & 15, high & 240 | low >> 4]
        values = torch.cat(halves, 2).flatten(1).view(torch.int8)
    elif values.dtype == torch.uint8:
        both = values.view(torch.int8).unflatten(1, (-1, GROUP // 2))
        values = torch.cat([both << 4 | 8, both & -16 | 8], 2).flatten(1)
        scales = _nibble_scales(exponents)
    return (values * scales.repeat_interleave(GROUP, 1))[:, :width]


def round_to_bytes_(table: torch.Tensor) -> None:
    """Move ``table`` onto the grid, so that :func:`to_bytes` loses nothing."""
    for rows in table.detach().split(_ROWS_AT_ONCE):
        rows.copy_(from_bytes(*to_bytes(rows), rows.shape[1]))


def _grouped(rows: torch.Tensor) -> torch.Tensor:
    padded = torch.nn.functional.pad(rows.float(), (0, -rows.shape[1] % GROUP))
    return padded.view(len(rows), -1, GROUP)


def _nibble_scales(exponents: torch.Tensor) -> torch.Tensor:
    return (exponents / _EXPONENTS_AN_OCTAVE - _OCTAVES_DOWN).exp2()

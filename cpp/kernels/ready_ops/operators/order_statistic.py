"""The element that a stable sort of each line puts at `rank`, or else the median."""

from typing import Any

import torch


def reference(
    lines: torch.Tensor, rank: int | None, skips_nan: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    if not 0 <= (rank or 0) < lines.shape[-1]:
        raise ValueError("rank must be a position in a line.")
    if rank is None:
        indices = (lines.nanmedian if skips_nan else lines.median)(-1, True).indices
        indices = indices.masked_fill(lines.isnan().all(-1, True), 0)
    else:
        indices = lines.argsort(stable=True)[..., rank, None]
    return lines.gather(-1, indices).contiguous(), indices.contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"lines": torch.randn(3, 200), "rank": None, "skips_nan": False},
        {"lines": torch.randint(3, (2, 200)), "rank": 70, "skips_nan": True},
    ]


def fake(
    lines: torch.Tensor, rank: int | None, skips_nan: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (*lines.shape[:-1], 1)
    return lines.new_empty(shape), lines.new_empty(shape, dtype=torch.int64)

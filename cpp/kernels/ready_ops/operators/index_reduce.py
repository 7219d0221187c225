"""scatter_reduce of whole rows, which reads one index for each."""

from typing import Any

import torch


def reference(
    rows: torch.Tensor,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    include_self: bool,
) -> torch.Tensor:
    if (
        rows.dim() != 2
        or index.dim() != 1
        or source.shape != (len(index), rows.shape[1])
    ):
        raise ValueError("rows must be [R, C], index [N] and source [N, C].")
    torch.arange(len(rows)).index_select(
        0, index
    )  # Raises for a row that is not there.
    every = index[:, None].expand(source.shape).contiguous()
    return rows.contiguous().scatter_reduce(
        0, every, source, reduce, include_self=include_self
    )


def samples() -> list[dict[str, Any]]:
    call = {
        "rows": torch.randn(4, 9),
        "index": torch.randint(4, (7,)),
        "source": torch.randn(7, 9),
    }
    return [
        call | {"reduce": "amax", "include_self": True},
        call | {"reduce": "mean", "include_self": False},
    ]


def fake(
    rows: torch.Tensor,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str,
    include_self: bool,
) -> torch.Tensor:
    return rows.new_empty(rows.shape)

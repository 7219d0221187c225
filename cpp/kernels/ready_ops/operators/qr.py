"""torch.linalg.qr, with its signs."""

from typing import Any

import torch


def reference(
    matrices: torch.Tensor, complete: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    q, r = torch.linalg.qr(matrices.double(), "complete" if complete else "reduced")
    return q.to(matrices.dtype).contiguous(), r.to(matrices.dtype).contiguous()


def samples() -> list[dict[str, Any]]:
    return [
        {"matrices": torch.randn(3, 6, 4), "complete": True},
        {"matrices": torch.randn(3, 5), "complete": False},
    ]


def fake(matrices: torch.Tensor, complete: bool) -> tuple[torch.Tensor, torch.Tensor]:
    *batch, rows, columns = matrices.shape
    inner = rows if complete else torch.sym_min(rows, columns)
    return matrices.new_empty(*batch, rows, inner), matrices.new_empty(
        *batch, inner, columns
    )

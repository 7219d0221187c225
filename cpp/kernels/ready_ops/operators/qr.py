"""torch.linalg.qr, with its signs. It is NaN for a matrix that is not finite."""

from typing import Any

import torch


def reference(
    matrices: torch.Tensor, complete: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    q, r = torch.linalg.qr(matrices.double(), "complete" if complete else "reduced")
    is_bad = ~matrices.isfinite().all((-2, -1), keepdim=True)
    q, r = (x.to(matrices.dtype).masked_fill(is_bad, torch.nan) for x in (q, r))
    return q.contiguous(), r.contiguous()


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

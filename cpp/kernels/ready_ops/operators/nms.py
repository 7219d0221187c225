"""torchvision::nms in plain PyTorch, and valid calls of it."""

from typing import Any

import torch

from .._generated import tracing


def reference(
    dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float
) -> torch.Tensor:
    if dets.dim() != 2 or dets.shape[1] != 4 or scores.shape != dets.shape[:1]:
        raise ValueError("dets must be [N, 4] and scores [N].")
    if dets.dtype != scores.dtype:
        raise TypeError("dets and scores must have one dtype.")
    areas = (dets[:, 2:] - dets[:, :2]).prod(1)
    waiting, kept = scores.argsort(descending=True, stable=True), []
    while len(waiting):
        best, rest = int(waiting[0]), waiting[1:]
        kept.append(best)
        start = dets[rest, :2].maximum(dets[best, :2])
        end = dets[rest, 2:].minimum(dets[best, 2:])
        overlaps = (end - start).clamp(min=0).prod(1)
        shares = overlaps / (areas[best] + areas[rest] - overlaps)
        waiting = rest[~(shares.double() > iou_threshold)]
    return torch.tensor(kept, dtype=torch.int64)


def samples() -> list[dict[str, Any]]:
    corners = 20 * torch.rand(9, 2)
    boxes = torch.cat([corners, corners + 10 + 10 * torch.rand(9, 2)], 1)
    return [{"dets": boxes, "scores": torch.rand(9), "iou_threshold": 0.3}]


def fake(
    dets: torch.Tensor, scores: torch.Tensor, iou_threshold: float
) -> torch.Tensor:
    """Unlike torchvision's own, it gives the bound that ExecuTorch needs."""
    return dets.new_empty(tracing.up_to(dets.shape[0]), dtype=torch.int64)

"""Keep what an operator may rely on: that a tensor is sorted, or that it has no ties."""

import torch

# Fewer elements are too often in order by chance.
_LEAST_ELEMENTS = 4


def has_no_ties(tensor: torch.Tensor) -> bool:
    return not tensor.is_complex() and tensor.unique().numel() == tensor.numel() > 1


def is_sorted(tensor: torch.Tensor) -> bool:
    is_row = tensor.dim() and tensor.shape[-1] > 1
    if not is_row or tensor.numel() < _LEAST_ELEMENTS or tensor.is_complex():
        return False
    return bool((tensor[..., 1:] >= tensor[..., :-1]).all())


def ordered_like(original: torch.Tensor, changed: torch.Tensor) -> torch.Tensor:
    return changed.sort().values if changed.dim() and is_sorted(original) else changed

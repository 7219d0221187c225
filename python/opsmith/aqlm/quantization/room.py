"""The device that ``--effort full`` trains on, and whether the model fits there."""

import os
from typing import Any

import torch

from opsmith.aqlm.hub import Scheme
from opsmith.aqlm.hub.errors import blaming
from opsmith.aqlm.hub.families import find_blocks
from opsmith.aqlm.hub.skeleton import linear_layers
from opsmith.aqlm.quantization.fisher import WIDEST
from opsmith.errors import OpsmithError
from opsmith.system.memory import free_bytes

# At most so many float32 copies of each are alive at the peak.
_COPIES_OF_LOGITS = 10
_COPIES_OF_ACTIVATIONS = 2
_COPIES_OF_A_MATRIX = 3


def training_device(name: str | torch.device) -> torch.device:
    """Under torchrun, each process takes its own accelerator of the kind."""
    with blaming(f"The device {str(name)!r} cannot be used"):
        device = torch.device(name)
        if device.type != "cpu" and device.index is None:
            device = torch.device(device.type, int(os.environ.get("LOCAL_RANK", "0")))
        torch.ones(1, device=device).item()
    return device


def needed_bytes(skeleton: Any, scheme: Scheme, tokens: int, weight_bytes: int) -> int:
    """Estimate one process's peak, while gradients pass through the whole model."""
    blocks = skeleton.get_submodule(find_blocks(skeleton))
    shapes = [layer.weight.shape for layer in linear_layers(blocks).values()]
    sizes = [parameter.numel() for parameter in skeleton.parameters()]
    codes = sum(shape.numel() for shape in shapes) // scheme.in_group * scheme.books
    fisher = sum(rows**2 for rows, columns in shapes if rows <= WIDEST * columns)
    floats = (
        _COPIES_OF_LOGITS * tokens * skeleton.config.vocab_size
        + _COPIES_OF_ACTIVATIONS * tokens * sum(map(sum, shapes))
        + _COPIES_OF_A_MATRIX * max(sizes)
    )
    beside = max(codes * (1 if scheme.bits <= 8 else 2), 4 * fisher)
    return int(weight_bytes * sum(sizes) + 4 * floats + beside)


def require_room(needed: int, device: torch.device) -> None:
    if device.type == "cpu":
        needed *= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        free = free_bytes()
    else:
        free, _ = torch.accelerator.get_memory_info(device)
    if needed > free:
        raise OpsmithError(
            f"--effort full needs about {needed / 1e9:.1f} GB for this model, and {device} "
            f"has {free / 1e9:.1f} GB free. Use another --device, fewer processes, or "
            "--effort quick, which holds one block at a time."
        )

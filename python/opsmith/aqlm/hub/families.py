"""What differs between families of models, read from the model itself."""

import sys
from typing import Any

import torch

from opsmith.aqlm.hub.errors import CheckpointError


def find_blocks(model: Any) -> str:
    """Return the name of the list of transformer blocks, such as ``model.layers``."""
    kind = model.config.model_type
    if model.config.get_text_config() is not model.config:
        raise CheckpointError(
            f"A {kind!r} model reads more than text. Save its text model alone, as a "
            f"{model.config.get_text_config().model_type!r} model, and give that."
        )
    require_no_experts(model)
    sizes: dict[str, int] = {
        name: sum(map(torch.numel, module.parameters()))
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList)
        and any(isinstance(part, torch.nn.Linear) for part in module.modules())
    }
    if not sizes:
        raise CheckpointError(
            f"The blocks of a {kind!r} model have no torch.nn.Linear, which is the only "
            "layer that an AQLM checkpoint can replace."
        )
    return max(sizes, key=sizes.__getitem__)


def longest_text(config: Any) -> int:
    """Return the most tokens that a model reads. Some, such as BLOOM, state no limit."""
    return getattr(config, "max_position_embeddings", None) or sys.maxsize


def require_no_experts(model: Any) -> None:
    if any(name.endswith(".experts") for name, _ in model.named_modules()):
        raise CheckpointError(
            f"This {model.config.model_type!r} model is a mixture of experts, and "
            "mixtures of experts are not supported."
        )


def norm_offset(module: torch.nn.Module) -> float | None:
    """Return what a norm adds to its weight to get its gain: Gemma's add 1.

    ``None`` means that the module is no norm.
    """
    weight = getattr(module, "weight", None)
    if weight is None or weight.dim() != 1 or "Norm" not in type(module).__name__:
        return None
    # A skeleton's parameters are on no device that computes.
    with torch.device("cpu" if weight.is_meta else weight.device):
        zeros = {name: torch.zeros(p.shape) for name, p in module.named_parameters()}
        x = torch.arange(float(len(weight))).view(1, 1, -1)
    for offset in (0.0, 1.0):
        silent = zeros | {"weight": zeros["weight"] - offset}
        if not torch.func.functional_call(module, silent, x).any():
            return offset
    return None


def end_tokens(model: Any, tokenizer: Any) -> list[int]:
    """Return the ids that end a text or a turn. Either source may know only some."""
    stated = model.generation_config.eos_token_id
    ends = {*(stated if isinstance(stated, list) else [stated])}
    ends.add(getattr(tokenizer, "eos_token_id", None))
    return sorted(ends - {None})

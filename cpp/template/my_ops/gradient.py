"""The operator's gradient, taken from the reference so that it follows your edits.

Without an autograd kernel, PyTorch would warn and then give a wrong gradient.
"""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .reference import reference


def save(ctx: Any, inputs: Any, output: Any, keyword_only_inputs: Any = None) -> None:
    ctx.arguments = (*inputs, *(keyword_only_inputs or {}).values())
    # Saved this way, a tensor that is changed before the backward pass is noticed.
    ctx.save_for_backward(*filter(torch.is_tensor, tree_leaves(ctx.arguments)))


def backward(ctx: Any, *output_gradients: torch.Tensor) -> Any:
    # EDIT: when training speed matters, put the derivative's formula here.
    saved = iter(ctx.saved_tensors)
    arguments = tree_map_only(torch.Tensor, lambda _: next(saved), ctx.arguments)
    wanted = {
        position: arguments[position]
        for position, needed in enumerate(ctx.needs_input_grad)
        if any(tree_leaves(needed))
    }

    def outputs(chosen: dict[int, Any]) -> tuple[torch.Tensor, ...]:
        values = [chosen.get(position, old) for position, old in enumerate(arguments)]
        return tuple(tree_leaves(reference(*values)))

    (found,) = torch.func.vjp(outputs, wanted)[1](output_gradients)
    return tuple(
        found.get(position, tree_map(lambda _: None, needed))
        for position, needed in enumerate(ctx.needs_input_grad)
    )


torch.library.register_autograd("my_ops::scaled_add", backward, setup_context=save)

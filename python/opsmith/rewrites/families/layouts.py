"""Kernels that read a channels-last tensor as if it had the usual layout, or refuse it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..registry import register
from ..tensors import is_fixed

aten = torch.ops.aten

#: With a call that shows the fault. The first six give wrong values, and no error.
_FAULTY: dict[Any, Callable[[Tensor], Tensor]] = {
    aten.native_layer_norm.default: lambda x: torch.layer_norm(x, [6]),
    aten._log_softmax.default: lambda x: x.log_softmax(-1),
    aten.topk.default: lambda x: x.topk(2, 1).values,
    aten.flip.default: lambda x: x.flip(1),
    aten.constant_pad_nd.default: lambda x: aten.constant_pad_nd(x, [1, 1]),
    aten.cat.default: lambda x: torch.cat([x, x], 1),
    aten.native_group_norm.default: lambda x: torch.group_norm(x, 2),
    aten._softmax.default: lambda x: x.softmax(1),
    aten.argmax.default: lambda x: x.argmax(1),
}


def _is_channels_last(x: Any) -> bool:
    if not torch.is_tensor(x) or x.dim() != 4:
        return False
    channel, column = x.stride(1), x.stride(3)
    return is_fixed(channel) and channel == 1 and not (is_fixed(column) and column == 1)


def _route_around(operator: Any, call: Callable[[Tensor], Tensor]) -> None:
    def fault() -> tuple[Any, ...]:
        image = torch.arange(288).sin().view(2, 4, 6, 6)
        return call, image.to(memory_format=torch.channels_last)

    @register(operator, fault=fault)
    def in_usual_layout(*args: Any, **kwargs: Any) -> Any:
        if not any(map(_is_channels_last, tree_leaves(args))):
            return NotImplemented
        return operator(*tree_map_only(Tensor, Tensor.contiguous, args), **kwargs)


for _operator, _call in _FAULTY.items():
    _route_around(_operator, _call)

"""See each of PyTorch's operators that a function runs, and change what it gives."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

#: Takes an operator's name, its arguments by name and its result. Returns the new result.
Change = Callable[[str, dict[str, Any], Any], Any]

#: Stands for the name of whatever brings in values that were computed out of sight.
OPAQUE = "opaque"

_NARROWING = (torch.float32, torch.complex64)


class Intercepting(TorchDispatchMode):
    """With ``widens``, whatever asks for float32 gets float64, as ``x.float()`` does."""

    def __init__(self, change: Change | None, *, widens: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._change, self._widens = change, widens

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self._widens and kwargs.get("dtype") in _NARROWING:
            wide = torch.promote_types(kwargs["dtype"], torch.float64)
            kwargs = kwargs | {"dtype": wide}
        result = func(*args, **kwargs)
        if not self._change:
            return result
        schema, name = func._schema, func.overloadpacket.__name__
        # lift_fresh is how an array of NumPy becomes a tensor.
        name = OPAQUE if func.namespace != "aten" or name == "lift_fresh" else name
        given = dict(zip((a.name for a in schema.arguments), args, strict=False))
        changed = self._change(name.removesuffix("_"), given | kwargs, result)
        if not schema.is_mutable:
            return changed
        if changed is not result and isinstance(result, torch.Tensor):
            result.copy_(changed)
        return result

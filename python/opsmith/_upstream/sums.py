"""The sums that PyTorch's operators work out inside, with their terms."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_MAX_FACTORS = 4


class SumObserver(TorchDispatchMode):
    """Shows ``observe`` the terms of sums, a sum to a row. It does not know all operators."""

    def __init__(self, observe: Callable[[torch.Tensor], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._observe = observe

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func.namespace == "aten":
            names = (argument.name for argument in func._schema.arguments)
            given = dict(zip(names, args, strict=False)) | (kwargs or {})
            for terms in _terms(func.overloadpacket.__name__, given):
                self._observe(terms)
        return result


def _terms(operator: str, given: dict[str, Any]) -> Iterator[torch.Tensor]:
    tensors = [value.detach() for value in given.values() if torch.is_tensor(value)]
    if not tensors or any(
        t.is_complex() or t.is_sparse or not t.numel() for t in tensors
    ):
        return
    x, dims = tensors[0], given.get("dim")
    match operator:
        case "sum" | "mean" | "nansum" | "cumsum":
            yield _rows(x, dims)
        case "var" | "var_mean" | "std" | "std_mean":
            yield from _moments(_rows(x, dims))
        case "native_layer_norm":
            yield from _moments(_rows(x, range(-len(given["normalized_shape"]), 0)))
        case "_softmax" | "_log_softmax" | "logsumexp":
            rows = _rows(x, dims)
            yield (rows - rows.amax(1, keepdim=True)).exp()
        case "linalg_vector_norm" if given.get("ord", 2) in (1, 2):
            yield _rows(x, dims).abs() ** given.get("ord", 2)
        case "dot" | "mv" | "addmv" | "mm" | "addmm" | "bmm" | "baddbmm":
            left, right = tensors[-2:]
            # All the products would be too many, so those of a few results stand for them.
            left = _rows(left, -1)[:_MAX_FACTORS]
            right = _rows(right, max(right.dim() - 2, 0))[:_MAX_FACTORS]
            yield (left[:, None] * right).flatten(0, 1)


def _rows(x: torch.Tensor, dims: Any) -> torch.Tensor:
    x = torch.atleast_1d(x).double()
    listed = [dims] if isinstance(dims, int) else dims or range(x.dim())
    summed = sorted(dim % x.dim() for dim in listed)
    last = x.movedim(summed, list(range(-len(summed), 0)))
    return last.flatten(-len(summed)).unsqueeze(0).flatten(0, -2)


def _moments(rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return rows, rows.square(), (rows - rows.mean(1, keepdim=True)).square()

"""The operators of an exported decoder, other than its linear layers.

These definitions say what each computes, and let ``torch.export`` trace it. The kernels
that a program runs are in ``cpp/aqlm/decoder``. Each stands for a dozen ATen operators,
which would be slower to lower and to run.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from opsmith.aqlm.hub.embeddings import from_bytes

_LIBRARY = torch.library.Library("opsmith_decoder", "FRAGMENT")
_Kernel = Callable[..., Tensor]
_ROWS_AT_ONCE = 4096

ACTIVATIONS: dict[str, _Kernel] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def _operator(arguments: str, fake: _Kernel) -> Callable[[_Kernel], _Kernel]:
    def define(reference: _Kernel) -> _Kernel:
        name = reference.__name__
        _LIBRARY.define(f"{name}({arguments}) -> Tensor")
        _LIBRARY.define(f"{name}.out({arguments}, *, Tensor(o!) out) -> Tensor(o!)")
        torch.library.register_kernel(f"opsmith_decoder::{name}", "cpu", reference)
        torch.library.register_fake(f"opsmith_decoder::{name}", fake)
        operator: _Kernel = getattr(torch.ops.opsmith_decoder, name).default
        return operator

    return define


def _like_first(first: Tensor, *rest: object) -> Tensor:
    return torch.empty_like(first)


@_operator("Tensor x, Tensor gain, float epsilon", _like_first)
def rms_norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    """A gain as wide as one head normalizes each head by itself."""
    return functional.rms_norm(
        x.reshape(-1, len(gain)), gain.shape, gain, epsilon
    ).view(x.shape)


@_operator("Tensor gate, Tensor up, str activation", _like_first)
def gated(gate: Tensor, up: Tensor, activation: str) -> Tensor:
    return ACTIVATIONS[activation](gate) * up


@_operator(
    "Tensor queries, Tensor keys, Tensor values, Tensor(a!) cache, Tensor position, "
    "Tensor frequencies, int window, float scale",
    _like_first,
)
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    cache: Tensor,
    position: Tensor,
    frequencies: Tensor,
    window: int,
    scale: float,
) -> Tensor:
    places = position + torch.arange(len(queries))
    angles = (places[:, None] * frequencies).repeat(1, 2)

    def heads(x: Tensor) -> Tensor:
        return x.reshape(len(x), -1, cache.shape[3]).transpose(0, 1)

    def rotated(x: Tensor) -> Tensor:
        x, rest = x.tensor_split([2 * len(frequencies)], 2)
        first, second = x.chunk(2, 2)
        x = x * angles.cos() + torch.cat([-second, first], 2) * angles.sin()
        return torch.cat([x, rest], 2)

    cache[:, :, places] = torch.stack([rotated(heads(keys)), heads(values)]).to(cache)
    seen = torch.arange(max(0, int(position) - window + 1), int(places[-1]) + 1)
    keys, values = cache[:, :, seen].float()
    age = places[:, None] - seen
    mixed = functional.scaled_dot_product_attention(
        rotated(heads(queries)),
        keys,
        values,
        attn_mask=(age >= 0) & (age < window),
        scale=scale,
        enable_gqa=True,
    )
    return mixed.transpose(0, 1).flatten(1)


@_operator(
    "Tensor tokens, Tensor values, Tensor exponents, int width, float factor",
    lambda tokens, values, exponents, width, factor: tokens.new_empty(
        (tokens.shape[0], width), dtype=torch.float32
    ),
)
def embedding(
    tokens: Tensor, values: Tensor, exponents: Tensor, width: int, factor: float
) -> Tensor:
    return from_bytes(values[..., tokens, :], exponents[tokens], width) * factor


def _logits(x: Tensor, values: Tensor, exponents: Tensor) -> Tensor:
    pieces = zip(
        values.split(_ROWS_AT_ONCE, -2), exponents.split(_ROWS_AT_ONCE), strict=True
    )
    return torch.cat([from_bytes(*piece, len(x)) @ x for piece in pieces])


_head = _operator(
    "Tensor x, Tensor values, Tensor exponents",
    lambda x, values, exponents: x.new_empty(exponents.shape[0]),
)


@_head
def head(x: Tensor, values: Tensor, exponents: Tensor) -> Tensor:
    return _logits(x, values, exponents)


@_head
def screened_head(x: Tensor, values: Tensor, exponents: Tensor) -> Tensor:
    """Its kernel gives these logits for the likely tokens, and rougher ones for the rest."""
    return _logits(x, values, exponents)

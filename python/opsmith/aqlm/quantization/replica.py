"""A whole model that gradients pass through, with no matrix kept in float32."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from opsmith.aqlm.hub.models import load_without
from opsmith.aqlm.quantization import native
from opsmith.aqlm.quantization.original import Original, widen_all_but_matrices
from opsmith.aqlm.quantization.products import correlate, linear


class Replica(torch.nn.Module):
    """Takes a window of token ids, and returns the logarithms of the probabilities.

    :param blocks: Each block's tensors, in codes or not. On the CPU they are not copied.
    """

    def __init__(
        self,
        original: Original,
        blocks: Iterable[Mapping[str, Tensor]],
        device: torch.device,
    ) -> None:
        super().__init__()
        self.model: Any = load_without(original.source, original.prefix)
        self.device, self._prefix = device, original.prefix
        tensors = dict(original.outside_blocks())
        for index, block in enumerate(blocks):
            tensors |= {f"{original.prefix}.{index}.{k}": t for k, t in block.items()}
        # A tied head is stored once, as the embedding.
        for name, table in original.model.named_parameters(remove_duplicate=False):
            tensors.setdefault(name, table.data)
        self.model.load_state_dict(tensors, strict=False, assign=True)
        for name, module in list(self.model.named_modules()):
            if f"{name}.codes" in tensors:
                codes, codebooks, scales = (
                    tensors[f"{name}.{key}"] for key in ("codes", "codebooks", "scales")
                )
                coded = CodedLinear(codes, codebooks, scales, module.bias)
                self.model.set_submodule(name, coded)
            elif isinstance(module, torch.nn.Linear):
                self.model.set_submodule(name, DenseLinear(module.weight, module.bias))
        widen_all_but_matrices(self.model)
        self.requires_grad_(False).to(device)

    @property
    def blocks(self) -> list[Any]:
        return list(self.model.get_submodule(self._prefix))

    def forward(self, ids: Tensor) -> Tensor:
        out = self.model(ids[None].to(self.device), use_cache=False)
        logits: Tensor = out.logits[0]
        return logits.log_softmax(1)


class DenseLinear(torch.nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach())
        self.register_buffer("bias", None if bias is None else bias.detach().float())

    def forward(self, x: Tensor) -> Tensor:
        out = built_linear(x, Tensor.float, self.weight)
        return out if self.bias is None else out + self.bias


class CodedLinear(torch.nn.Module):
    """Its tensors have the shapes of a checkpoint's."""

    codes: Tensor
    codebooks: Tensor
    scales: Tensor
    bias: Tensor | None

    def __init__(
        self, codes: Tensor, codebooks: Tensor, scales: Tensor, bias: Tensor | None
    ) -> None:
        super().__init__()
        self.register_buffer("codes", codes)
        self.register_buffer("codebooks", codebooks.float())
        self.register_buffer("scales", scales.float())
        self.register_buffer("bias", None if bias is None else bias.detach().float())

    def forward(self, x: Tensor) -> Tensor:
        out = built_linear(x, self._decode, self.codebooks) * self.scales.flatten()
        return out if self.bias is None else out + self.bias

    def _decode(self, codebooks: Tensor) -> Tensor:
        decode = native.decode if codebooks.is_cpu else decode_anywhere
        return decode(self.codes.int(), codebooks.squeeze(2)).flatten(1)


def decode_anywhere(codes: Tensor, codebooks: Tensor) -> Tensor:
    """:func:`native.decode` in PyTorch's own operators, which every device has."""
    entries = codebooks.shape[1]
    pairs = zip(codes.unbind(-1), codebooks, strict=True)
    first, *rest = (functional.embedding(code % entries, book) for code, book in pairs)
    return sum(rest, first)


def built_linear(
    x: Tensor, build: Callable[[Tensor], Tensor], stored: Tensor
) -> Tensor:
    out: Tensor = _BuiltLinear.apply(x, build, stored)  # type: ignore[no-untyped-call]
    return out


class _BuiltLinear(torch.autograd.Function):
    """``x @ build(stored).T``, which builds the matrix again for the backward pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, build: Callable[[Tensor], Tensor], stored: Tensor
    ) -> Tensor:
        ctx.build = build
        ctx.save_for_backward(x if ctx.needs_input_grad[2] else None, stored)
        return linear(x, build(stored))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor | None]:
        x, stored = ctx.saved_tensors
        with torch.enable_grad():
            stored = stored.detach().requires_grad_(x is not None)
            weight = ctx.build(stored)
        if x is not None:
            weight.backward(correlate(gradient, x))
        return linear(gradient, weight.detach().T), None, stored.grad

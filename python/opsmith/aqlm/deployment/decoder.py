"""A transformers model, restated in the few operators that a device needs."""

from typing import Any

import torch
from torch import Tensor

from opsmith.aqlm.deployment import operators
from opsmith.aqlm.deployment.block import Attention, Block, Norm, part
from opsmith.aqlm.hub.embeddings import to_bytes, to_nibbles, to_planes

_ROWS_AT_ONCE = 4096


class Decoder(torch.nn.Module):
    """Takes the next tokens and the first one's position, and gives the last one's logits.

    It shares the model's linear layers, and keeps a KV cache of ``context`` tokens.
    """

    def __init__(self, model: Any, context: int, embedding_bits: int = 8) -> None:
        super().__init__()
        body, self.context = part(model, "model"), context
        self.blocks = blocks_of(body, context)
        self.norm = Norm(part(body, "norm"))
        table, head = part(body, "embed_tokens"), part(model, "lm_head")
        self.embedding = _Table(table.weight, embedding_bits)
        self.factor = float(getattr(table, "embed_scale", 1))
        self.head: torch.nn.Module = head
        if isinstance(head, torch.nn.Linear):
            tied = head.weight is table.weight
            self.head = self.embedding if tied else _Table(head.weight, embedding_bits)

    # begin: forward
    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        hidden = self.embedding.look_up(tokens, self.factor)
        for block in self.blocks:
            hidden = block(hidden, position)
        logits: Tensor = self.head(self.norm(hidden)[-1])
        return logits

    # end: forward

    def replace_caches(self, dtype: torch.dtype) -> None:
        for module in self.modules():
            if isinstance(module, Attention):
                module.cache = torch.empty_like(module.cache, dtype=dtype)

    def screen_head(self) -> None:
        """Let the head read only half of the weights of the tokens that are unlikely."""
        if isinstance(self.head, _Table):
            self.head.is_screened = True
            if self.head.values.dtype == torch.int8:
                self.head.values = to_planes(self.head.values)

    def round_tables_of_(self, model: Any) -> None:
        """Give the model's embedding and head the values that ours have."""
        pairs = {self.head: model.lm_head, self.embedding: model.model.embed_tokens}
        for ours, theirs in pairs.items():
            if isinstance(ours, _Table):
                for rows in torch.arange(len(ours.exponents)).split(_ROWS_AT_ONCE):
                    theirs.weight.data[rows] = ours.look_up(rows, 1.0)


class BatchOfOne(torch.nn.Module):
    """ExecuTorch's LLM runner sends ``[1, n]`` tokens, and wants ``[1, vocabulary]``."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, tokens: Tensor, position: Tensor) -> Tensor:
        logits: Tensor = self.decoder(tokens[0], position)
        return logits[None]


def blocks_of(body: Any, context: int) -> torch.nn.ModuleList:
    layers, rotary = part(body, "layers"), part(body, "rotary_emb")
    return torch.nn.ModuleList(Block(layer, rotary, context) for layer in layers)


class _Table(torch.nn.Module):
    values: Tensor
    exponents: Tensor

    def __init__(self, table: Tensor, bits: int) -> None:
        super().__init__()
        values, exponents = to_bytes(table) if bits == 8 else to_nibbles(table)
        self.register_buffer("values", values)
        self.register_buffer("exponents", exponents)
        self.width, self.is_screened = table.shape[1], False

    def look_up(self, tokens: Tensor, factor: float) -> Tensor:
        return operators.embedding(
            tokens, self.values, self.exponents, self.width, factor
        )

    def forward(self, x: Tensor) -> Tensor:
        head = operators.screened_head if self.is_screened else operators.head
        return head(x, self.values, self.exponents)

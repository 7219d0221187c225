"""The model that is being quantized, whose blocks stay in their files until they are used."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from opsmith._upstream.operators import onednn_linear
from opsmith.aqlm.hub import locate
from opsmith.aqlm.hub.config import Config
from opsmith.aqlm.hub.families import find_blocks
from opsmith.aqlm.hub.locating import Source
from opsmith.aqlm.hub.models import load_without
from opsmith.aqlm.hub.skeleton import build_skeleton, todays_names
from opsmith.aqlm.hub.weights import Weights

#: What a block is given beside the hidden states, by position and by name.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

_WEIGHTS_AT_ONCE = 2**20
# Mapping a block again for every token would slow a small model, and save little.
_KEPT_BYTES = 1e9


class Reached(Exception):
    """Ends a forward pass at the hidden states that were wanted."""

    def __init__(self, hidden: Tensor) -> None:
        self.hidden = hidden


def hidden_of(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Some families' blocks return more than the hidden states."""
    return output[0] if isinstance(output, tuple) else output


class Original:
    """Its ``model`` computes in float32, whatever the stored dtype."""

    def __init__(self, source: Source) -> None:
        skeleton = build_skeleton(Config.read(locate(source, weights=False)))
        self.source = source
        self.prefix = find_blocks(skeleton)
        self.model: Any = load_without(source, self.prefix)
        self.blocks: Any = self.model.get_submodule(self.prefix)
        self._weights = Weights(locate(source))
        self._weights.rename(todays_names(skeleton, self._weights.shapes))
        self.file_bytes = self._weights.file_bytes
        # A tied head is stored once, as the embedding.
        kept = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        self._outside = {
            name: tensor
            for name, tensor in self.model.state_dict().items()
            if name in kept and not name.startswith(f"{self.prefix}.")
        }
        self._kept: set[int] = set()
        widen_all_but_matrices(self.model)

    def outside_blocks(self) -> dict[str, Tensor]:
        """Return the embedding, the head and the like, in their stored dtype."""
        return self._outside

    @contextlib.contextmanager
    def opened(self, index: int) -> Iterator[torch.nn.Module]:
        """Map a block's tensors from their files."""
        block = self.blocks[index]
        if index in self._kept:
            yield block
            return
        empty = block.state_dict()
        stored = {n: self._weights.view(f"{self.prefix}.{index}.{n}") for n in empty}
        block.load_state_dict(stored, assign=True)
        _widen_the_rest(block)
        if self.file_bytes < _KEPT_BYTES:
            self._kept.add(index)
            yield block
            return
        try:
            yield block
        finally:
            block.load_state_dict(empty, assign=True)

    def block_tensors(self) -> Iterator[dict[str, Tensor]]:
        for index in range(len(self.blocks)):
            with self.opened(index) as block:
                yield block.state_dict()

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Let ``model`` be called."""

        def forward(index: int, *positional: Any, **named: Any) -> Any:
            with self.opened(index) as block:
                return type(block).forward(block, *positional, **named)

        return self._replacing_blocks(forward)

    def enter(self, ids: Tensor) -> tuple[Tensor, list[Arguments]]:
        """Return the first block's input, and the masks and rotations of every block."""
        inputs: list[Tensor] = []
        seen: list[Arguments] = []

        def record(
            index: int, hidden: Tensor, *positional: Any, **named: Any
        ) -> Tensor:
            inputs.append(hidden)
            seen.append((positional, named))
            if index == len(self.blocks) - 1:
                raise Reached(hidden)
            return inputs[0]

        with contextlib.suppress(Reached), self._replacing_blocks(record):
            self.model(ids, use_cache=False)
        return inputs[0], seen

    @contextlib.contextmanager
    def _replacing_blocks(self, forward: Callable[..., Any]) -> Iterator[None]:
        for index, block in enumerate(self.blocks):
            block.forward = functools.partial(forward, index)
        try:
            yield
        finally:
            for block in self.blocks:
                del block.forward


def widen_all_but_matrices(model: torch.nn.Module) -> None:
    """Widen matrices as they are used: most CPUs are slow at 16 bits, and a copy is large."""
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.__class__ = _WideningLinear
        elif isinstance(module, torch.nn.Embedding):
            module.register_forward_hook(lambda module, ids, out: out.float())
    _widen_the_rest(model)


def _widen_the_rest(model: torch.nn.Module) -> None:
    for module in model.modules():
        if not isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()


class _WideningLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        # The right side gets repacked, so that is the place for the few tokens.
        tokens = input.flatten(0, -2)
        pieces = self.weight.split(max(1, _WEIGHTS_AT_ONCE // self.in_features))
        parts = [onednn_linear(rows.float(), tokens) for rows in pieces]
        out = torch.cat(parts).T.contiguous().view(*input.shape[:-1], -1)
        return out if self.bias is None else out + self.bias

"""Take a model's blocks one after another."""

import dataclasses
from collections.abc import Mapping

import torch
from torch import Tensor

from opsmith.aqlm.quantization.block import Block, by_window
from opsmith.aqlm.quantization.layer import LayerQuantizer
from opsmith.aqlm.quantization.original import Arguments, Original
from opsmith.aqlm.quantization.stages import Streams, quantize_block, token_weights
from opsmith.aqlm.quantization.survey import Step


@dataclasses.dataclass
class Walk:
    """The calibration text on its way through the original and the quantized model."""

    original: Original
    arguments: list[Arguments]
    streams: Streams
    quantize: LayerQuantizer

    @classmethod
    def begin(
        cls, original: Original, windows: Tensor, quantize: LayerQuantizer
    ) -> "Walk":
        hidden = by_window(lambda ids: original.enter(ids)[0], windows)
        _, arguments = original.enter(windows[:1])
        return cls(original, arguments, Streams(hidden, hidden), quantize)

    def work(
        self, index: int, plan: list[Step], fisher: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Quantize the next block, and pass through it.

        :param fisher: What ``measure_fisher`` found for this block, if it ran.
        """
        student, team = self._block(index), self.quantize.team
        goal = quantize_block(
            self._block(index), student, plan, self.streams, self.quantize, fisher
        )
        tensors = {name: team.agree(t) for name, t in student.tensors().items()}
        self.streams = Streams(goal, self._through(index, tensors))
        return tensors

    def replay(self, index: int, tensors: Mapping[str, Tensor]) -> None:
        """Pass through a block that is already quantized, with the same result."""
        original = by_window(self._block(index), self.streams.original)
        self.streams = Streams(original, self._through(index, tensors))

    def error(self) -> float:
        """Return the quantized stream's distance from the original, relative to its size."""
        pairs = zip(self.streams.quantized, self.streams.original, strict=True)
        errors = torch.stack(
            [
                ((out - goal) * token_weights(goal)).square().mean()
                for out, goal in pairs
            ]
        )
        totals = torch.stack([errors.sum(), torch.tensor(len(errors))])
        total, count = self.quantize.team.sum_(totals)
        return float((total / count).sqrt())

    def _block(self, index: int) -> Block:
        return Block(self.original, index, self.arguments[index])

    def _through(self, index: int, tensors: Mapping[str, Tensor]) -> Tensor:
        block = self._block(index)
        block.restore(tensors)
        return by_window(block, self.streams.quantized)

"""Quantize a block's matrices in the order that a token meets them.

Two streams of hidden states run side by side: the original model's and the quantized
one's. Each matrix is fitted on the second, and aims at the first, so that it makes up
for the errors before it rather than adding to them.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opsmith.aqlm.quantization.block import Block, Projection, by_window
from opsmith.aqlm.quantization.encoding import Hessian
from opsmith.aqlm.quantization.fisher import Sensitivity
from opsmith.aqlm.quantization.layer import LayerQuantizer
from opsmith.aqlm.quantization.moments import Moments, corrected
from opsmith.aqlm.quantization.survey import OUTPUT, Step


@dataclasses.dataclass
class Streams:
    """Hidden states, ``[windows, tokens, width]``."""

    original: Tensor
    quantized: Tensor


def token_weights(hidden: Tensor) -> Tensor:
    """The next norm divides a token by its size, and a few tokens are enormous."""
    return (hidden.square().mean(-1, keepdim=True) + 1e-12).rsqrt()


def quantize_block(
    teacher: Block,
    student: Block,
    plan: Sequence[Step],
    streams: Streams,
    quantize: LayerQuantizer,
    fisher: Mapping[str, Tensor],
) -> Tensor:
    """Turn ``student``, a copy of ``teacher``, into codes. Return the teacher's output."""
    goal = by_window(teacher, streams.original)
    for step in plan:
        readers = [student.projections[name] for name in step.readers]
        windows = (t.split(1) for t in (streams.original, streams.quantized, goal))
        pairs = (
            _inputs_and_drift(teacher, student, step, *window)
            for window in zip(*windows, strict=True)
        )
        weights, matrix = _targets(readers, step, Moments.collect(pairs, quantize.team))
        sensitivities = [Sensitivity.of(fisher[n]) for n in step.readers if fisher]
        for weight, sensitivity in zip(weights, sensitivities, strict=False):
            weight *= sensitivity.rows
        if step.feeder:
            rows = step.feeder.rows
            factors = quantize.column_factors(weights, matrix, rows - rows.min())
            feeder = (student.norms | student.projections)[step.feeder.name]
            feeder.scale_rows(
                torch.ones(step.feeder.width).scatter(0, rows, 1 / factors)
            )
            weights = [weight * factors for weight in weights]
            matrix /= factors.outer(factors)
        couplings = [s.coupling for s in sensitivities if s.coupling is not None]
        coded = quantize.together(weights, Hessian(matrix, quantize.group), couplings)
        for each, sensitivity in zip(coded, sensitivities, strict=False):
            each.scales = each.scales / sensitivity.rows
        for reader, each in zip(readers, coded, strict=True):
            reader.become(each)
    return goal


def _inputs_and_drift(
    teacher: Block,
    student: Block,
    step: Step,
    original: Tensor,
    quantized: Tensor,
    goal: Tensor,
) -> tuple[Tensor, Tensor]:
    """For one window. The drift is that at the step's tap, or else that of its inputs."""
    reader = step.readers[0]
    if step.tap is None:
        inputs = student.input_of(reader, quantized).flatten(0, -2)
        return inputs, teacher.input_of(reader, original).flatten(0, -2) - inputs
    seen: list[Tensor] = []
    with student.projections[reader].register_forward_pre_hook(
        lambda module, inputs: seen.append(inputs[0])
    ):
        if step.tap == OUTPUT:
            reached = student(quantized)
        else:
            goal = teacher.input_of(step.tap, original)
            reached = student.input_of(step.tap, quantized)
    weights = token_weights(goal.flatten(0, -2))
    return seen[0].flatten(0, -2) * weights, (goal - reached).flatten(0, -2) * weights


def _targets(
    readers: Sequence[Projection], step: Step, moments: Moments
) -> tuple[list[Tensor], Tensor]:
    """Return the weights that make up for the drift, and their Hessian."""
    correction = moments.correction()
    weights = [
        corrected(reader.weight, correction)
        if step.tap is None
        else reader.weight + correction
        for reader in readers
    ]
    return weights, moments.damped()

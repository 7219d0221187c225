"""Which errors in a layer's outputs change what the whole model predicts.

To second order, an error ``e`` in a layer's outputs adds ``eᵀ G e / 2`` to the KL
divergence. ``G`` is the Fisher information: the second moment of the gradient at those
outputs, for tokens that are drawn from the model's own predictions. YAQA (Tseng et al.,
2025) rounds with it.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from opsmith.aqlm.quantization.products import correlate
from opsmith.aqlm.quantization.replica import Replica
from opsmith.aqlm.quantization.sampling import draw
from opsmith.aqlm.quantization.survey import Step
from opsmith.aqlm.quantization.team import Team

#: Layers that widen their input more than this feed an activation, which leaves their
#: outputs' gradients nearly independent. Only the diagonal is kept for them.
WIDEST = 3
# Gradients have heavy tails, so little of what they say is taken at its word.
_LEAST_IMPORTANCE = 0.1
_DAMPING = 0.5


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """What one layer's gradients say."""

    #: ``[rows, 1]`` factors, after which an error costs the same in each row.
    rows: Tensor
    #: How the errors of such rows add up, unless they are independent.
    coupling: Tensor | None

    @classmethod
    def of(cls, matrix: Tensor) -> Self:
        """Read ``G``, or its diagonal."""
        diagonal = matrix if matrix.dim() == 1 else matrix.diagonal()
        size = diagonal.mean().clamp(min=torch.finfo().tiny)
        rows = (diagonal / size + _LEAST_IMPORTANCE).sqrt()[:, None]
        if matrix.dim() == 1:
            return cls(rows, None)
        coupling = matrix / size / (rows * rows.T)
        return cls(rows, coupling.fill_diagonal_(1 + _DAMPING))


def measure_fisher(
    teacher: Replica,
    plans: Sequence[Sequence[Step]],
    windows: Tensor,
    team: Team,
    generator: torch.Generator,
    report: Callable[[int], None],
) -> list[dict[str, Tensor]]:
    """Return ``G``, or its diagonal, for each layer of each block."""
    measured: list[dict[str, Tensor]] = [{} for _ in plans]
    # Drawn ahead, so that a window's tokens do not depend on who computes it.
    chances = torch.rand(*windows.shape, 1, generator=generator).to(teacher.device)

    with contextlib.ExitStack() as hooks:
        for block, plan, sums in zip(teacher.blocks, plans, measured, strict=True):
            for step in plan:
                layers = {name: block.get_submodule(name) for name in step.readers}
                shapes = [layer.weight.shape for layer in layers.values()]
                is_whole = sum(shape[0] for shape in shapes) <= WIDEST * shapes[0][1]
                for name, layer in layers.items():
                    shape = [len(layer.weight)] * (2 if is_whole else 1)
                    sums[name] = torch.zeros(shape, device=teacher.device)
                    hook = functools.partial(_watch, sums[name])
                    hooks.enter_context(layer.register_forward_hook(hook))
        for number in range(team.rank, len(windows), team.size):
            with torch.enable_grad():
                logs = teacher(windows[number])
                drawn = draw(logs.detach().exp(), chances[number])
                logs.gather(1, drawn).sum().backward()
            report(min(number - team.rank + team.size, len(windows)))
    return [{key: team.sum_(t.cpu()) for key, t in sums.items()} for sums in measured]


def _watch(total: Tensor, layer: object, inputs: object, out: Tensor) -> None:
    def add(gradient: Tensor) -> None:
        rows = gradient.flatten(0, -2)
        # As they are, a few tokens' gradients would outweigh all the others.
        rows = (rows / rows.norm(dim=1, keepdim=True).sqrt()).nan_to_num(0, 0, 0)
        total.add_(rows.square().sum(0) if total.dim() == 1 else correlate(rows, rows))

    out.requires_grad_().register_hook(add)

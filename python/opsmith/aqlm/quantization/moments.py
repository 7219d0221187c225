"""What the calibration text says about a layer: its Hessian, and what it should become."""

import dataclasses
from collections.abc import Iterable

import torch
from torch import Tensor

from opsmith.aqlm.quantization.products import (
    add_lower_triangle_,
    correlate,
    linear,
    mirror_lower_triangle_,
)
from opsmith.aqlm.quantization.team import Team
from opsmith.aqlm.quantization.triangular import cholesky_solve, inverse_diagonal
from opsmith.errors import OpsmithError

_LARGEST_BALANCE = 32.0


@dataclasses.dataclass(frozen=True)
class Moments:
    #: ``Σ x xᵀ`` over the inputs that the quantized layers before this one produce.
    second: Tensor
    #: ``Σ d xᵀ``, where ``d`` is how far the quantized model has drifted from the original.
    drift: Tensor
    tokens: int

    @classmethod
    def collect(cls, pairs: Iterable[tuple[Tensor, Tensor]], team: Team) -> "Moments":
        """Sum over pairs of ``x`` and ``d``, here and on the rest of the team."""
        second = drift = torch.zeros(())
        tokens = torch.tensor(0)
        for inputs, gap in pairs:
            if not tokens:
                second = torch.zeros(inputs.shape[1], inputs.shape[1])
            tokens += len(inputs)
            add_lower_triangle_(second, inputs)
            drift = correlate(gap, inputs).add_(drift)
        mirror_lower_triangle_(second)
        second, drift = team.sum_(second), team.sum_(drift)
        if not (second.isfinite().all() and drift.isfinite().all()):
            raise OpsmithError("The model's activations overflow float32.")
        size = second.diagonal().mean().clamp(min=torch.finfo().tiny)
        return cls(second / size, drift / size, int(team.sum_(tokens)))

    def damped(self, caution: float = 1.0) -> Tensor:
        """Return the Hessian with a heavier diagonal, the more so the less text there was.

        Without this the codes would fit the calibration text, and no other.
        """
        diagonal = self.second.diagonal()
        share = caution * (0.03 + len(diagonal) / self.tokens)
        damped = self.second.clone()
        # The median speaks for inputs that this text happens to leave silent.
        damped.diagonal().add_(share * (diagonal + diagonal.median() + 1e-6))
        return damped

    def correction(self) -> Tensor:
        """Return the matrix that best predicts the drift from the inputs."""
        lower = torch.linalg.cholesky(self.damped(caution=2.0))
        return cholesky_solve(lower, self.drift.T).T


def column_costs(hessian: Tensor) -> Tensor:
    """Error feedback repairs as much of a column's error as the others can predict."""
    return inverse_diagonal(torch.linalg.cholesky(hessian)).reciprocal()


def balance(weight: Tensor, cost: Tensor, sharing: Tensor | None = None) -> Tensor:
    """Activation-aware scaling: a factor to multiply each column and divide its input.

    Every column is rounded about as coarsely, so enlarging one that matters makes its
    error smaller, and everyone's a little larger. The fourth root is where they balance.

    :param cost: What :func:`column_costs` returns.
    :param sharing: For each column, the number of its factor, if some must share one.
    """
    rows = weight.square().mean(1, keepdim=True)
    size = (weight.square() / rows).nan_to_num(0).mean(0) + 1e-3
    if sharing is not None:
        size, cost = (sharing.bincount(each)[sharing] for each in (size, cost))
    logarithms = (cost / size).log() / 4
    factors = (logarithms - logarithms.mean()).exp()
    return factors.clamp(1 / _LARGEST_BALANCE, _LARGEST_BALANCE)


def corrected(weight: Tensor, input_correction: Tensor) -> Tensor:
    """Return the weights that first undo the drift of their inputs."""
    return weight + linear(weight, input_correction.T)

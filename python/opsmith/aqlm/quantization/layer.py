"""Quantize one matrix: alternate between choosing codes and refitting what they name."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from opsmith.aqlm.layer.narrow import NARROW_ENTRIES
from opsmith.aqlm.quantization import native
from opsmith.aqlm.quantization.codebooks import adopt_outliers, fit_codebooks
from opsmith.aqlm.quantization.effort import Effort
from opsmith.aqlm.quantization.encoding import Hessian, encode, improve, in_batches
from opsmith.aqlm.quantization.moments import balance, column_costs
from opsmith.aqlm.quantization.products import linear
from opsmith.aqlm.quantization.reach import Reach
from opsmith.aqlm.quantization.team import Team

_IMPROVING_WIDTH = 8
_FITTING_WEIGHTS = 2**21


@dataclasses.dataclass
class Coded:
    """A matrix as int32 ``[rows, groups, books]`` codes and ``[rows, 1]`` scales."""

    codes: Tensor
    codebooks: Tensor
    scales: Tensor

    def weight(self) -> Tensor:
        return native.decode(self.codes, self.codebooks).flatten(1) * self.scales


@dataclasses.dataclass(frozen=True)
class LayerQuantizer:
    start: Tensor
    widths: tuple[int, ...]
    team: Team
    #: Only for narrow codebooks, which have no entries to spare for outliers.
    reach: Reach | None = None

    @classmethod
    def starting_from(cls, start: Tensor, effort: Effort, team: Team) -> Self:
        if start.shape[1] == NARROW_ENTRIES:
            return cls(start, effort.narrow_widths, team, Reach.measure(start))
        return cls(start, effort.widths, team)

    @property
    def group(self) -> int:
        return self.start.shape[2]

    def column_factors(
        self, weights: Sequence[Tensor], hessian: Tensor, sharing: Tensor | None = None
    ) -> Tensor:
        """Return what to multiply the columns by, of matrices that read one input."""
        costs = column_costs(hessian)
        factors = balance(torch.cat([*weights]), costs, sharing)
        if self.reach:
            stacked, _ = _stack([weight * factors for weight in weights])
            sharing = torch.arange(len(costs)) if sharing is None else sharing
            factors *= self.reach.column_factors(stacked, costs / factors**2, sharing)
        return self.team.agree(factors)

    def together(
        self,
        weights: Sequence[Tensor],
        hessian: Hessian,
        couplings: Sequence[Tensor] = (),
    ) -> list[Coded]:
        """Quantize matrices that read one input.

        Narrow codebooks lose nothing by being shared, and then so are a token's tables.

        :param couplings: For each matrix, how the errors of its rows add up.
        """
        if not self.reach:
            pairs = itertools.zip_longest(weights, couplings)
            return [self(weight, hessian, coupling) for weight, coupling in pairs]
        stacked, sizes = _stack(weights)
        coupling = torch.block_diag(*couplings) if couplings else None
        whole = self(stacked, hessian, coupling)
        rows = [len(weight) for weight in weights]
        parts = zip(
            whole.codes.split(rows), whole.scales.split(rows), sizes, strict=True
        )
        return [Coded(c, whole.codebooks, scales * size) for c, scales, size in parts]

    def __call__(
        self, weight: Tensor, hessian: Hessian, coupling: Tensor | None = None
    ) -> Coded:
        sizes = weight.square().mean(1, keepdim=True).sqrt()
        if not sizes.any():
            codes = torch.zeros(len(weight), len(hessian.order), len(self.start))
            return Coded(codes.int(), self.start.clone(), sizes)
        if self.reach:
            sizes = self.team.agree(self.reach.row_scales(weight, hessian.costs()))
        unit = (weight / sizes).nan_to_num(0)
        codebooks, fitting = self.start, self._fitting_rows(weight)
        # With a coupling, the last search is that of the batches.
        widths = self.widths if coupling is None else self.widths[:-1] or self.widths
        for round_, width in enumerate(widths):
            codes = self._encode(unit, codebooks, hessian, width)
            codebooks = fit_codebooks(
                unit[fitting], sizes[fitting], codes[fitting], codebooks, hessian
            )
            if round_ == 0 and not self.reach:
                codebooks = adopt_outliers(unit, codes, codebooks, hessian)
            codebooks = self.team.agree(codebooks)
        if coupling is None:
            return self._polish(weight, codes, codebooks, hessian)
        whole = Coded(codes, codebooks, sizes.clone())

        def quantize(rows: Tensor, target: Tensor) -> Tensor:
            unit = (target / sizes[rows]).nan_to_num(0, 0, 0)
            codes = self._encode(unit, codebooks, hessian, self.widths[-1])
            batch = self._polish(target, codes, codebooks, hessian)
            whole.codes[rows], whole.scales[rows] = batch.codes, batch.scales
            return batch.weight()

        # Early rows have the most others left to make up for their error.
        order = self.team.agree(sizes.flatten().argsort(descending=True, stable=True))
        in_batches(weight, order, coupling, quantize)
        return whole

    def _polish(
        self, weight: Tensor, codes: Tensor, codebooks: Tensor, hessian: Hessian
    ) -> Coded:
        scales = _fit_scales(weight, codes, codebooks, hessian)
        unit = (weight / scales).nan_to_num(0, 0, 0)
        codes = self.team.by_rows(
            len(unit),
            lambda rows: improve(
                unit[rows], codes[rows], codebooks, hessian, _IMPROVING_WIDTH
            ),
        )
        return Coded(codes, codebooks, _fit_scales(weight, codes, codebooks, hessian))

    def _fitting_rows(self, weight: Tensor) -> slice:
        """A sample fits narrow codebooks. Wide ones have entries that few groups use."""
        step = weight.numel() // _FITTING_WEIGHTS if self.reach else 1
        return slice(None, None, max(1, step))

    def _encode(
        self, unit: Tensor, codebooks: Tensor, hessian: Hessian, width: int
    ) -> Tensor:
        return self.team.by_rows(
            len(unit), lambda rows: encode(unit[rows], codebooks, hessian, width)
        )


def _stack(weights: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Stack matrices, each divided by its size so that all count alike."""
    sizes = [weight.square().mean().sqrt() for weight in weights]
    units = [weight / size for weight, size in zip(weights, sizes, strict=True)]
    return torch.cat(units).nan_to_num(0), sizes


def _fit_scales(
    weight: Tensor, codes: Tensor, codebooks: Tensor, hessian: Hessian
) -> Tensor:
    unit = native.decode(codes, codebooks).flatten(1)
    weighed = linear(unit, hessian.matrix)
    scales = (weighed * weight).sum(1, True) / (weighed * unit).sum(1, True)
    return scales.nan_to_num(0, 0, 0)

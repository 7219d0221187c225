"""Quantize one matrix: alternate between choosing codes and refitting what they name."""

import dataclasses

import torch
from torch import Tensor

from opsmith.aqlm.quantization import native
from opsmith.aqlm.quantization.codebooks import adopt_outliers, fit_codebooks
from opsmith.aqlm.quantization.encoding import Hessian, encode, improve
from opsmith.aqlm.quantization.products import linear
from opsmith.aqlm.quantization.team import Team

_IMPROVING_WIDTH = 8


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

    @property
    def group(self) -> int:
        return self.start.shape[2]

    def __call__(self, weight: Tensor, hessian: Hessian) -> Coded:
        sizes = weight.square().mean(1, keepdim=True).sqrt()
        if not sizes.any():
            codes = torch.zeros(len(weight), len(hessian.order), len(self.start))
            return Coded(codes.int(), self.start.clone(), sizes)
        unit = (weight / sizes).nan_to_num(0)
        codebooks = self.start
        for round_, width in enumerate(self.widths):
            codes = self._encode(unit, codebooks, hessian, width)
            codebooks = fit_codebooks(unit, sizes, codes, codebooks, hessian)
            if round_ == 0:
                codebooks = adopt_outliers(unit, codes, codebooks, hessian)
            codebooks = self.team.agree(codebooks)
        scales = _fit_scales(weight, codes, codebooks, hessian)
        unit = (weight / scales).nan_to_num(0, 0, 0)
        codes = self.team.by_rows(
            len(unit),
            lambda rows: improve(
                unit[rows], codes[rows], codebooks, hessian, _IMPROVING_WIDTH
            ),
        )
        return Coded(codes, codebooks, _fit_scales(weight, codes, codebooks, hessian))

    def _encode(
        self, unit: Tensor, codebooks: Tensor, hessian: Hessian, width: int
    ) -> Tensor:
        return self.team.by_rows(
            len(unit), lambda rows: encode(unit[rows], codebooks, hessian, width)
        )


def _fit_scales(
    weight: Tensor, codes: Tensor, codebooks: Tensor, hessian: Hessian
) -> Tensor:
    unit = native.decode(codes, codebooks).flatten(1)
    weighed = linear(unit, hessian.matrix)
    scales = (weighed * weight).sum(1, True) / (weighed * unit).sum(1, True)
    return scales.nan_to_num(0, 0, 0)

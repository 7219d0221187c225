"""Choose codes, given codebooks, so that a layer's outputs change as little as can be.

With ``E`` the error in the weights and ``H`` the second moment of the layer's inputs,
the outputs' squared error is the trace of ``E H Eᵀ``. Rows interact only in
:func:`in_batches`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from opsmith.aqlm.quantization import native
from opsmith.aqlm.quantization.products import linear

# Groups whose errors reach the other columns in one large product.
_GROUPS_AT_ONCE = 16
_ROW_BATCHES, _LEAST_BATCH_ROWS = 12, 16


def _upper_factor(matrix: Tensor, order: Tensor) -> Tensor:
    backwards = order.flip(0)
    lower: Tensor = torch.linalg.cholesky(matrix[backwards][:, backwards])
    return lower.flip(0, 1).contiguous()


class Hessian:
    """A positive definite ``H``, with the factors that the two encoders need."""

    def __init__(self, matrix: Tensor, group: int) -> None:
        self.matrix = matrix
        self.group = group
        # Early groups have the most columns left to make up for their error.
        energy = matrix.diagonal().view(-1, group).sum(1)
        self.order = energy.argsort(descending=True, stable=True)
        self.columns = (self.order[:, None] * group + torch.arange(group)).flatten()
        #: Upper triangular, and ``factor @ factor.T`` is ``H`` in that order.
        self.factor = _upper_factor(matrix, self.columns)

    def costs(self) -> Tensor:
        """Return what an error in each column costs, once later ones have made up for it."""
        return self.factor.diagonal().square()[self.columns.argsort()]

    def loss(self, error: Tensor) -> Tensor:
        """Return each row's share of the outputs' squared error."""
        return (linear(error, self.matrix) * error).sum(1)


def in_batches(
    weight: Tensor,
    order: Tensor,
    coupling: Tensor,
    quantize: Callable[[Tensor, Tensor], Tensor],
) -> None:
    """Quantize one batch of rows after another, each making up for those before.

    With ``coupling`` as ``G``, the loss is the trace of ``G E H Eᵀ``.

    :param quantize: Takes a batch's row numbers and targets, and returns what they became.
    """
    factor = _upper_factor(coupling, order)
    step = max(_LEAST_BATCH_ROWS, math.ceil(len(weight) / _ROW_BATCHES))
    error = weight[order]
    for first in range(0, len(weight), step):
        batch = slice(first, first + step)
        carried = factor[:first, batch].T @ error[:first]
        corner = factor[batch, batch].T
        shift = torch.linalg.solve_triangular(corner, carried, upper=False)
        error[batch] -= quantize(order[batch], error[batch] + shift)


def encode(weight: Tensor, codebooks: Tensor, hessian: Hessian, width: int) -> Tensor:
    """Encode one group of columns after another, each making up for those before.

    The loss is ``|E R|²`` for the triangular factor ``R``, so each group's term
    depends on earlier groups alone. Multiplying target and codebooks by the group's
    corner of ``R`` turns that term into a plain distance, for the beam search.
    """
    size, factor = hessian.group, hessian.factor
    error = weight[:, hessian.columns].T.contiguous()
    carried = torch.zeros_like(error)
    codes = torch.empty(
        len(hessian.order), len(weight), len(codebooks), dtype=torch.int
    )
    step = _GROUPS_AT_ONCE * size
    for start in range(0, len(error), step):
        end = min(start + step, len(error))
        for first in range(start, end, size):
            group, so_far = slice(first, first + size), slice(start, first + size)
            target = carried[group].addmm_(factor[so_far, group].T, error[so_far])
            found = native.search(target.T, codebooks @ factor[group, group], width)
            error[group] -= native.decode(found, codebooks).T
            codes[hessian.order[first // size]] = found
        carried[end:].addmm_(factor[start:end, end:].T, error[start:end])
    return codes.transpose(0, 1).contiguous()


def improve(
    weight: Tensor, codes: Tensor, codebooks: Tensor, hessian: Hessian, width: int
) -> Tensor:
    """Search each group's codes again with all the others fixed, and keep what is better."""
    size, matrix = hessian.group, hessian.matrix
    vectors = native.decode(codes, codebooks)
    # From here on a column is a row of the layer, so that each product's rows are long.
    pull = linear(matrix, weight - vectors.flatten(1))
    vectors = vectors.flatten(1).T.contiguous()
    codes = codes.transpose(0, 1).clone(memory_format=torch.contiguous_format)
    corners = matrix.view(-1, size, len(codes), size).diagonal(dim1=0, dim2=2)
    roots = torch.linalg.cholesky(corners.permute(2, 0, 1).double())
    inverses, roots = roots.inverse().float(), roots.float()
    changes = torch.empty_like(pull)
    step = _GROUPS_AT_ONCE * size
    for start in range(0, len(pull), step):
        end = min(start + step, len(pull))
        for first in range(start, end, size):
            group, before = slice(first, first + size), slice(start, first)
            at = first // size
            root, old = roots[at], vectors[group]
            slope = pull[group].addmm_(matrix[group, before], changes[before], alpha=-1)
            gap = inverses[at] @ slope
            found = native.search(gap.addmm(root.T, old).T, codebooks @ root, width)
            change = native.decode(found, codebooks).T.contiguous().sub_(old)
            new_gap = gap.addmm(root.T, change, alpha=-1)
            better = new_gap.square().sum(0) < gap.square().sum(0)
            torch.where(better[:, None], found, codes[at], out=codes[at])
            torch.mul(change, better, out=changes[group])
        pull[end:].addmm_(matrix[end:, start:end], changes[start:end], alpha=-1)
    return codes.transpose(0, 1).contiguous()

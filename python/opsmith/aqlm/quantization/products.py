"""Matrix products, through whichever of PyTorch's two libraries is quicker here."""

import torch
from torch import Tensor

from opsmith._upstream.operators import onednn_linear

# MKL leaves AVX-512 unused on AMD's CPUs, where oneDNN is then twice as quick. With
# AVX2 alone, or on Intel's, MKL is the quicker.
_HAS_ONLY_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
_IS_INTEL = "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
_cpu_product = (
    torch.nn.functional.linear if _HAS_ONLY_AVX2 or _IS_INTEL else onednn_linear
)
_STRIP_ROWS = 192


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return ``x @ weight.T``, on any device. No gradient need pass through it."""
    return _cpu_product(x, weight) if x.is_cpu else x @ weight.T


def correlate(left: Tensor, right: Tensor) -> Tensor:
    """Return the sum, over tokens, of the outer products of their two vectors."""
    return linear(left.flatten(0, -2).T, right.flatten(0, -2).T)


def add_lower_triangle_(total: Tensor, x: Tensor) -> None:
    """Add ``correlate(x, x)``, which is symmetric, on and below the diagonal at least."""
    for first in range(0, len(total), _STRIP_ROWS):
        end = first + _STRIP_ROWS
        total[first:end, :end] += correlate(x[..., first:end], x[..., :end])


def mirror_lower_triangle_(matrix: Tensor) -> None:
    """Make a matrix symmetric, in strips: transposing all of it misses the cache."""
    for first in range(0, len(matrix), _STRIP_ROWS):
        strip = slice(first, first + _STRIP_ROWS)
        matrix[:first, strip] = matrix[strip, :first].T
        corner = matrix[strip, strip]
        corner.copy_(corner.tril() + corner.tril(-1).T)

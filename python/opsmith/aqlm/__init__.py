"""AQLM: a weight matrix stored as sums of codebook vectors, and kernels to run it."""

from opsmith.aqlm.checkpoint import dequantize
from opsmith.aqlm.hub import load
from opsmith.aqlm.linear import AQLMLinear
from opsmith.aqlm.operator import load_executorch_kernels

__all__ = ["AQLMLinear", "dequantize", "load", "load_executorch_kernels"]

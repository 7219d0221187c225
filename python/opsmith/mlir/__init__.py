"""Compile a model that uses custom operators with torch-mlir, and run it.

Importing this package does not import torch-mlir; :func:`compile` does.
"""

from opsmith.mlir.compiler import Compiled, compile
from opsmith.mlir.errors import CallError, CompileError
from opsmith.mlir.excerpts import excerpt
from opsmith.mlir.lowerings import Lowerings
from opsmith.mlir.registry import load_extension, schemas

__all__ = [
    "CallError",
    "CompileError",
    "Compiled",
    "Lowerings",
    "compile",
    "excerpt",
    "load_extension",
    "schemas",
]

"""The function that compiles a model, and what it returns."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from opsmith.build import ToolchainError
from opsmith.mlir.errors import CompileError
from opsmith.mlir.exporting import export
from opsmith.mlir.lowerings import Lowerings, table_of
from opsmith.mlir.signature import Signature, why_unusable

if TYPE_CHECKING:
    from opsmith.mlir.engine import Engine

_DIALECTS = ("linalg", "tosa", "stablehlo")


class Compiled:
    """A model as machine code. Call it with the model's tensors, in order."""

    #: The IR after each stage, in order, with large constants left out.
    stages: Mapping[str, str]

    def __init__(
        self,
        signature: Signature,
        engine: "Engine",
        stages: Mapping[str, str],
        structure: Any,
    ) -> None:
        self.stages = stages
        self._signature = signature
        self._engine = engine
        self._structure = structure

    def __call__(self, *inputs: torch.Tensor) -> Any:
        self._signature.check(inputs)
        return self._structure.unflatten(self._engine.run(inputs))


def compile(
    model: torch.nn.Module,
    example: Sequence[torch.Tensor],
    lowerings: Lowerings | None = None,
    *,
    dynamic_shapes: Any = None,
    via: str = "linalg",
) -> Compiled:
    """Export a model, lower it with torch-mlir, and compile it for this CPU.

    :param example: A tuple of inputs, which fix the dtypes and the static sizes.
    :param lowerings: A lowering for each custom operator that the model uses.
    :param dynamic_shapes: As for ``torch.export.export``.
    :param via: The dialect to leave the torch dialect for: ``"linalg"``, ``"tosa"`` or
        ``"stablehlo"``. The last two take only decompositions.
    :raises CompileError: The model cannot be compiled.
    :raises opsmith.build.ToolchainError: torch-mlir is not installed.
    """
    if importlib.util.find_spec("torch_mlir") is None:
        raise ToolchainError(
            "opsmith.mlir needs torch-mlir, which is Opsmith's extra 'mlir'. In a clone "
            "of the repository, run: pip install '.[mlir]'"
        )
    from opsmith.mlir.pipeline import build

    _check_arguments(model, example, via)
    table = table_of(lowerings)
    program = export(model, example, dynamic_shapes)
    return Compiled(*build(program, table, via), program.call_spec.out_spec)


def _check_arguments(model: object, example: object, via: str) -> None:
    if not isinstance(model, torch.nn.Module):
        raise CompileError(f"model must be an nn.Module, got {type(model).__name__}.")
    if not isinstance(example, tuple | list):
        raise CompileError(
            f"example must be a tuple such as (x,), got {type(example).__name__}."
        )
    for position, value in enumerate(example):
        if problem := why_unusable(value):
            raise CompileError(f"example[{position}] must be {problem}.")
    if via not in _DIALECTS:
        raise CompileError(f"via must be one of {', '.join(_DIALECTS)}, got {via!r}.")

"""The function that compiles a model, and what it returns."""

import contextlib
import importlib.util
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.export import ExportedProgram

from opsmith._upstream.operators import Operator
from opsmith._upstream.tracing import write_stamp
from opsmith.build import ToolchainError
from opsmith.mlir.errors import CallError, CompileError
from opsmith.mlir.exporting import export, export_varying
from opsmith.mlir.lowerings import Lowering, Lowerings, table_of
from opsmith.mlir.signature import Dims, Signature, why_unusable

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
        for_tiny_sizes: "Callable[[Sequence[torch.Tensor], Dims], Compiled]",
    ) -> None:
        self.stages = stages
        self._signature = signature
        self._engine = engine
        self._structure = structure
        self._for_tiny_sizes = for_tiny_sizes

    def __call__(self, *inputs: torch.Tensor) -> Any:
        if (dims := self._signature.check(inputs)) is not None:
            return self._for_tiny_sizes(inputs, dims)(*inputs)
        return self._structure.unflatten(self._engine.run(inputs))


class _Compiler:
    """Compiles a model, and later its versions for dynamic sizes of 0 and 1.

    A model may act otherwise at those, as ``squeeze`` does, which one trace does not show.
    """

    _tracing = threading.Lock()

    def __init__(
        self, model: torch.nn.Module, table: Mapping[Operator, Lowering], via: str
    ) -> None:
        self._model, self._table, self._via = model, table, via
        self._state = _state_of(model)
        self._versions: list[tuple[Signature, Compiled]] = []

    def compile(self, program: ExportedProgram) -> tuple[Signature, Compiled]:
        from opsmith.mlir.pipeline import build

        signature, engine, stages = build(program, self._table, self._via)
        structure = program.call_spec.out_spec
        return signature, Compiled(signature, engine, stages, structure, self._version)

    def _version(self, inputs: Sequence[torch.Tensor], dims: Dims) -> Compiled:
        with self._tracing:
            for signature, compiled in self._versions:
                with contextlib.suppress(CallError):
                    if signature.check(inputs) is None:
                        return compiled
            need = "A dynamic size of 0 or 1 needs the model to be compiled for it"
            if _state_of(self._model) != self._state:
                raise CallError(f"{need}, but the model has changed. Compile it again.")
            try:
                version = self.compile(export_varying(self._model, inputs, dims))
            except CompileError as error:
                raise CallError(f"{need}, which failed. {error}") from error
            self._versions.append(version)
            return version[1]


def _state_of(model: torch.nn.Module) -> list[object]:
    tensors = (*model.parameters(), *model.buffers())
    return [*map(write_stamp, tensors), *(part.training for part in model.modules())]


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
    _check_arguments(model, example, via)
    compiler = _Compiler(model, table_of(lowerings), via)
    return compiler.compile(export(model, example, dynamic_shapes))[1]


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

"""Trace a model and apply its decompositions: everything before MLIR."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, TensorArgument

from opsmith._upstream.operators import Operator, is_custom
from opsmith._upstream.sizes import example_size
from opsmith._upstream.tracing import fake_mode_of, lacks_fake_kernel, operator_at_fault
from opsmith.mlir.errors import CompileError
from opsmith.mlir.lowerings import Decomposition, Lowering, refuse_mutation


def export(
    model: torch.nn.Module, example: Sequence[torch.Tensor], dynamic_shapes: Any
) -> ExportedProgram:
    return _traced(model, _dense_copies(example), dynamic_shapes)


def export_varying(
    model: torch.nn.Module,
    example: Sequence[torch.Tensor],
    dims: Sequence[Sequence[int]],
) -> ExportedProgram:
    """Export with these dimensions of each input dynamic, as far as the model lets them."""
    inputs, shapes = _dense_copies(example), torch.export.ShapesCollection()
    for tensor, own in zip(inputs, dims, strict=True):
        shapes[tensor] = dict.fromkeys(own, torch.export.Dim.AUTO)
    program = _traced(model, inputs, shapes)
    # Only an empty tensor of a fixed shape can be replaced by a constant.
    has_empty = any(map(_is_empty, program.graph.nodes))
    return _traced(model, inputs, None) if has_empty else program


def _dense_copies(example: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    """Export takes a tensor that is passed twice for one input, and assumes strides."""
    return tuple(
        tensor.detach().clone(memory_format=torch.contiguous_format)
        for tensor in example
    )


def _traced(
    model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], dynamic_shapes: Any
) -> ExportedProgram:
    try:
        program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise CompileError(_why_export_failed(error)) from error
    for node in calls_in(program):
        if is_custom(node.target):
            refuse_mutation(operator_of(node))
    return program


def decompose(
    program: ExportedProgram,
    table: Mapping[Operator, Lowering],
    stock: Mapping[Any, Any],
) -> ExportedProgram:
    """Apply the user's decompositions along with torch-mlir's ``stock`` ones."""
    own = {
        operator: lowering
        for operator, lowering in table.items()
        if isinstance(lowering, Decomposition)
    }
    for node in calls_in(program):
        if operator_of(node) in own:
            _check_decomposition(node, own[operator_of(node)])
    decompositions = {key: value for key, value in stock.items() if key not in table}
    decompositions |= {key: value.function for key, value in own.items()}
    try:
        program = program.run_decompositions(decompositions)
    except Exception as error:
        operator = operator_at_fault(error)
        subject = operator.name() if operator else "The model"
        raise CompileError(
            f"{subject} cannot be decomposed.\n{type(error).__name__}: {error}"
        ) from error
    # torch-mlir does not import torch.cond, and its loops do not bufferize soundly.
    if any(
        isinstance(m, torch.fx.GraphModule) for m in program.graph_module.children()
    ):
        raise CompileError(
            "The model has control flow, such as torch.cond or torch.while_loop. Use "
            "torch.where, or keep the control flow in Python and compile its body."
        )
    _check_results(program)
    _replace_empty_results(program)
    return program


def calls_in(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    """List the calls of operators, those inside control flow included."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from (n for n in module.graph.nodes if isinstance(n.target, Operator))


def operator_of(node: torch.fx.Node) -> Operator:
    assert isinstance(node.target, Operator)
    return node.target


def fake_results(node: torch.fx.Node) -> list[Any]:
    return as_list(node.meta.get("val"))


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _is_empty(node: torch.fx.Node) -> bool:
    shape = getattr(node.meta.get("val"), "shape", ())
    return any(isinstance(size, int) and size == 0 for size in shape)


def _replace_empty_results(program: ExportedProgram) -> None:
    """torch-mlir divides by zero, and ends the process, when it reshapes such a tensor."""
    empty = [n for n in calls_in(program) if _is_empty(n) and not is_custom(n.target)]
    for node in empty:
        fake = node.meta["val"]
        if all(isinstance(size, int) for size in fake.shape):
            node.target, node.args = torch.ops.aten.zeros.default, (list(fake.shape),)
            node.kwargs = {"dtype": fake.dtype}
    if empty:
        program.graph.eliminate_dead_code()
        program.graph_module.recompile()


def _why_export_failed(error: Exception) -> str:
    operator = operator_at_fault(error)
    said = f"{type(error).__name__}: {error}"
    if operator is None:
        return f"torch.export cannot trace the model.\n{said}"
    if lacks_fake_kernel(operator, error):
        return (
            f"{operator.name()} has no fake kernel, so the shape and dtype of its result "
            f'are unknown. Add one with torch.library.register_fake("{operator.name()}").'
            f"\n{said}"
        )
    return f"The fake kernel of {operator.name()} refused its arguments.\n{said}"


def _check_decomposition(node: torch.fx.Node, decomposition: Decomposition) -> None:
    """PyTorch would take a result of another shape or dtype without a word."""
    name = operator_of(node).name()
    expected = fake_results(node)
    if not isinstance(expected[0], torch.Tensor):
        return
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda n: n.meta["val"])
    try:
        with fake_mode_of(expected[0]):
            actual = as_list(decomposition.function(*args, **kwargs))
    except Exception as error:
        raise CompileError(
            f"The decomposition of {name} raised {type(error).__name__}: {error}"
        ) from error
    if list(map(_describe, actual)) != list(map(_describe, expected)):
        raise CompileError(
            f"The decomposition of {name} returns {', '.join(map(_describe, actual))}, "
            f"but its fake kernel returns {', '.join(map(_describe, expected))}. "
            "Make the two agree."
        )


def _describe(result: Any) -> str:
    if not isinstance(result, torch.Tensor):
        return type(result).__name__
    return f"{result.dtype} {[example_size(size) for size in result.shape]}"


def _check_results(program: ExportedProgram) -> None:
    specs = program.graph_signature.output_specs
    for spec in specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise CompileError(
                f"The model writes to {spec.target!r}, and compiled code keeps no state "
                "and leaves its inputs alone. Return the new value instead, or call "
                "eval() if this is a running statistic."
            )
    if not specs or not all(isinstance(spec.arg, TensorArgument) for spec in specs):
        raise CompileError("The model must return tensors, and nothing else.")

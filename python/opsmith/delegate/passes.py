"""The two graph passes. Neither names an operator: they read each step's entry."""

from dataclasses import replace

from opsmith.delegate.errors import RegistryError
from opsmith.delegate.features import Features
from opsmith.delegate.graph import Graph, Step, Value
from opsmith.delegate.layouts import MAX_RANK, Layout, fits
from opsmith.delegate.shaders import SHADERS

_COPY = Features(shader=SHADERS / "unary.glsl", defines={"FORMULA": "x"})


def insert_transitions(graph: Graph) -> None:
    """Give each step a layout, and copy what it reads into that layout first."""
    steps: list[Step] = []
    copies: dict[tuple[Value, Layout], Value] = {}

    def in_layout(value: Value, layout: Layout) -> Value:
        if value.constant is not None or value.layout is layout:
            return value
        if (value, layout) not in copies:
            name = f"{value.name}.{layout.name.lower()}"
            copies[value, layout] = replace(value, name=name, layout=layout)
            steps.append(Step("copy", _COPY, copies[value, layout], {"self": value}))
        return copies[value, layout]

    # begin: transitions
    for step in graph.steps:
        step.result.layout = layout = _choose_layout(step, graph)
        step.inputs = {name: in_layout(v, layout) for name, v in step.inputs.items()}
        steps.append(step)
    graph.outputs = [in_layout(value, Layout.BUFFER) for value in graph.outputs]
    # end: transitions
    graph.steps = steps


def _choose_layout(step: Step, graph: Graph) -> Layout:
    """Follow an earlier step if the entry allows, or else take the entry's best."""
    inputs = [
        v for name, v in step.inputs.items() if name not in step.features.prepacks
    ]
    shapes = [graph.largest_shape(value) for value in (step.result, *inputs)]
    inherited = [v.layout for v in inputs if v.layout and v not in graph.inputs]
    return next(
        layout
        for layout in (*inherited, *step.features.layouts)
        if layout in step.features.layouts and all(fits(s, layout) for s in shapes)
    )


def prepack_constants(graph: Graph) -> None:
    """Store each constant in the form in which it is read, so that no run converts it."""
    packed: dict[tuple[Value, Layout | None], Value] = {}
    for step in graph.steps:
        for name, value in step.inputs.items():
            if value.constant is None:
                continue
            # begin: prepack
            if name in step.features.prepacks:
                step.inputs[name] = _packed_by_operator(step, name)
            else:
                layout = step.result.layout
                shared = packed.setdefault(
                    (value, layout), replace(value, layout=layout)
                )
                step.inputs[name] = shared
            # end: prepack


def _packed_by_operator(step: Step, name: str) -> Value:
    prepack = step.features.prepacks[name]
    tensor, dtype = prepack.pack(step.arguments), prepack.dtype or step.result.dtype
    usable = (
        tensor.numel()
        and tensor.dim() <= MAX_RANK
        and fits(tensor.shape, Layout.BUFFER)
    )
    if tensor.dtype != dtype or not usable:
        raise RegistryError(
            f"{step.operator} must prepack {name} as {dtype} that fits a buffer, got "
            f"{tensor.dtype} of shape {list(tensor.shape)}."
        )
    value = Value.holding(f"{step.inputs[name].name}.packed", tensor)
    return replace(value, layout=Layout.BUFFER)

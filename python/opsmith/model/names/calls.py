"""The kernel calls of a model or a program, and those that nothing would answer."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from opsmith._upstream import archive, executorch
from opsmith._upstream.log import captured_log
from opsmith._upstream.operators import (
    Operator,
    find_operator_if_any,
    full_name,
    is_operator,
    operator_name,
    overloads_of,
    schema_of,
)
from opsmith.model.files import ModelError
from opsmith.model.loading import Runtime
from opsmith.model.messages import cause_of
from opsmith.model.places import Places, operator_of
from opsmith.pte.needs import compare_with_runtime
from opsmith.pte.reading import parse_methods, read_whole
from opsmith.rewrites.graphs import nodes


@dataclass(frozen=True)
class Call:
    name: str
    #: None for a program's operator that this process does not define.
    operator: Operator | None
    #: The name of its out variant, if it has one.
    kernel: str
    place: str
    #: By name. Their tensors have shapes and dtypes, and no values.
    arguments: dict[str, Any] = field(default_factory=dict)
    #: In a model, its node in the edge dialect.
    node: Node | None = None

    @property
    def dtypes(self) -> list[tuple[str, str]]:
        return [
            (name, str(tensor.dtype).removeprefix("torch."))
            for name, value in self.arguments.items()
            for tensor in filter(torch.is_tensor, archive.leaves(value))
        ]


def by_name(operator: Operator, args: Iterable[Any], kwargs: Any) -> dict[str, Any]:
    declared = schema_of(operator).arguments
    return dict(zip((a.name for a in declared), args, strict=False)) | dict(kwargs)


def to_edge(exported: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    try:
        with captured_log():
            edge: torch.export.ExportedProgram = executorch.edge_program(exported)
    except Exception as error:
        raise ModelError(
            f"ExecuTorch cannot start to lower the model, whatever its kernels: {cause_of(error)}"
        ) from error
    return edge


def in_model(
    exported: torch.export.ExportedProgram,
    edge: torch.export.ExportedProgram | None = None,
) -> list[Call]:
    places, calls = Places(exported), []
    for node in nodes(edge or to_edge(exported)):
        if not (operator := operator_of(node)):
            continue
        has_result = any(map(torch.is_tensor, archive.leaves(node.meta.get("val"))))
        if has_result or operator.namespace not in ("aten", "executorch_prim"):
            given = node.args if is_operator(node.target) else ()
            values = archive.map_only(
                Node, lambda n: n.meta.get("val"), (given, dict(node.kwargs))
            )
            calls.append(
                Call(
                    operator_name(operator),
                    operator,
                    _kernel_of(operator),
                    places.of(node),
                    by_name(operator, *values),
                    node,
                )
            )
    return calls


def in_program(file: str | os.PathLike[str], runtime: Runtime) -> list[Call]:
    """Return only the calls that lack a kernel. One for other dtypes does not count."""
    name, data = read_whole(file)
    missing = compare_with_runtime(parse_methods(name, data)).missing_kernels
    runtime.kernels -= set(missing)
    calls = []
    for plan in executorch.read_program(data).execution_plan:
        values = [value.val for value in plan.values]
        steps = (i.instr_args for chain in plan.chains for i in chain.instructions)
        for number, step in enumerate(steps):
            called = hasattr(step, "op_index") and plan.operators[step.op_index]
            if not called:
                continue
            kernel = f"{called.name}.{called.overload}".rstrip(".")
            if kernel in missing:
                runtime.define(called.name)
                operator, place = (
                    _functional(called.name, kernel),
                    f"{plan.name}, instruction {number}",
                )
                given = (_value(values, index) for index in step.args)
                arguments = by_name(operator, given, {}) if operator else {}
                own = operator_name(operator) if operator else called.name
                calls.append(Call(own, operator, kernel, place, arguments))
    return calls


def lacking(calls: Iterable[Call], runtime: Runtime) -> list[list[Call]]:
    """Group, by operator, the calls that have no kernel or that stop the lowering."""
    groups = defaultdict(list)
    for call in calls:
        groups[call.name].append(call)
    return [
        own
        for own in groups.values()
        if own[0].kernel not in runtime.kernels or is_outside_core(own[0])
    ]


def is_outside_core(call: Call) -> bool:
    return bool(call.node) and not executorch.is_core(call.operator)


def _kernel_of(operator: Operator) -> str:
    with contextlib.suppress(Exception):  # It has many ways to say that there is none.
        return full_name(schema_of(executorch.lowered_variant(operator)))
    return ""


def _functional(name: str, kernel: str) -> Operator | None:
    overloads = [find_operator_if_any(full_name(s)) for s in overloads_of(name)]
    plain = [o for o in overloads if o and not schema_of(o).is_mutable]
    return next(
        (o for o in plain if _kernel_of(o) == kernel),
        plain[0] if len(plain) == 1 else None,
    )


def _value(values: list[Any], index: int) -> Any:
    value = values[index]
    if hasattr(value, "sizes"):
        return torch.empty(value.sizes, dtype=executorch.dtype_of(value))
    if type(value).__name__ in ("IntList", "TensorList", "OptionalTensorList"):
        return [_value(values, item) if item >= 0 else None for item in value.items]
    return next(iter(vars(value).values()), None)

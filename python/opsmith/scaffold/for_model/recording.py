"""Record the calls that a model makes, and make their results repeatable."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith._upstream import archive
from opsmith.model.files import ModelError
from opsmith.model.messages import cause_of
from opsmith.model.names.calls import Call, by_name
from opsmith.rewrites.graphs import nodes

_SORTS = {
    torch.ops.aten.sort.default: torch.ops.aten.sort.stable,
    torch.ops.aten.argsort.default: torch.ops.aten.argsort.stable,
}


def record(
    edge: torch.export.ExportedProgram, inputs: Any, calls: Sequence[Call]
) -> dict[str, list[dict[str, Any]]]:
    """Run ``edge``, which this spoils, and return the arguments of ``calls`` by operator."""
    made: dict[str, list[dict[str, Any]]] = {call.name: [] for call in calls}

    def recorder(call: Call) -> Callable[..., Any]:
        def recorded(*args: Any, **kwargs: Any) -> Any:
            assert call.operator
            given = by_name(call.operator, args, kwargs)
            plain = {
                n: list(v) if isinstance(v, list | tuple) else v
                for n, v in given.items()
            }
            made[call.name].append(archive.map_only(torch.Tensor, _dense, plain))
            return call.operator(*args, **kwargs)

        return recorded

    for call in calls:
        assert call.node
        call.node.target = recorder(call)
        call.node.graph.owning_module.recompile()  # type: ignore[union-attr]
    try:
        with torch.no_grad():
            edge.module(check_guards=False)(*copy.deepcopy(inputs))
    except Exception as error:
        raise ModelError(
            f"The model fails on its example inputs: {cause_of(error)}"
        ) from error
    return made


def has_unstable_ties(made: dict[str, list[dict[str, Any]]]) -> bool:
    """Tell whether PyTorch ordered any equal elements otherwise than a stable sort does."""
    for call in (*made.get("aten::sort", ()), *made.get("aten::sort.stable", ())):
        options = {n: call[n] for n in ("dim", "descending") if n in call}
        own, stable = (
            call["self"].sort(stable=bool(flag), **options).indices
            for flag in (call.get("stable"), True)
        )
        if not torch.equal(own, stable):
            return True
    return False


def make_sorts_stable(exported: torch.export.ExportedProgram) -> None:
    for node in nodes(exported):
        if node.target in (*_SORTS, *_SORTS.values()):
            given = by_name(node.target, node.args, node.kwargs)
            node.target = _SORTS.get(node.target, node.target)
            node.args, node.kwargs = (given.pop("self"),), given | {"stable": True}
            node.graph.owning_module.recompile()  # type: ignore[union-attr]


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)

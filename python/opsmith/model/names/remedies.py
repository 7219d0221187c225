"""Say what an operator lacks, and find the cheapest way out that lowers."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch

from opsmith._upstream import archive, executorch
from opsmith._upstream.log import captured_log
from opsmith._upstream.sizes import example_size, size_range
from opsmith.model import quantization
from opsmith.model.loading import Runtime
from opsmith.model.names.calls import Call, in_model, is_outside_core, lacking
from opsmith.model.places import spelled
from opsmith.model.ready import ReadyKernel, ready_kernels
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Gap, Remedy
from opsmith.model.rewriting import rewriting_for
from opsmith.model.ways_out import XNNPACK, decomposing
from opsmith.project.operator import OperatorName

#: Says why a project cannot supply the kernel for some calls, or returns "".
WhyUnwritable = Callable[[list[Call]], str]

NO_KERNEL = "ExecuTorch has no kernel for it."

_UNKNOWN_SIZE = 4
_PART_OF_A_PATTERN = Remedy(
    "delegate",
    "It is part of a quantized layer, which XNNPACK or a fusion pass takes whole. "
    "Without --quick, both are tried.",
)


class _OneCall(torch.nn.Module):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call = call

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        assert self.call.operator
        given = iter(tensors)
        arguments = archive.map_only(
            torch.Tensor, lambda _: next(given), self.call.arguments
        )
        return self.call.operator(**archive.map_only(torch.SymInt, _example, arguments))


def gap_of(calls: list[Call], runtime: Runtime, why_unwritable: WhyUnwritable) -> Gap:
    call = calls[0]
    return Gap(
        call.name,
        call.kernel,
        problem_of(call, runtime),
        bool(_why_lowering_stops(call, runtime)),
        tuple(dict.fromkeys(each.place for each in calls)),
        _cheapest(calls, runtime, why_unwritable),
        arguments=spelled(call.arguments),
    )


def problem_of(call: Call, runtime: Runtime) -> str:
    problems = [NO_KERNEL] * (call.kernel not in runtime.kernels)
    if stop := _why_lowering_stops(call, runtime):
        problems.append(f"Lowering stops at it, as {stop}.")
    if call.name in runtime.guessed:
        problems.append("Nothing here defines it: name its module with --import.")
    return " ".join(problems)


def ready_for(calls: list[Call]) -> ReadyKernel | None:
    ready = ready_kernels().get(calls[0].name)
    return ready if ready and all(ready.takes(c.dtypes) for c in calls) else None


def library(call: Call, runtime: Runtime) -> Remedy | None:
    allow = (
        "Pass EdgeCompileConfig(_core_aten_ops_exception_list="
        f"[{OperatorName.parse(call.name).in_python}])."
    ) * is_outside_core(call)
    if call.kernel in runtime.kernels:
        return Remedy("library", f"The runtime has its kernel. {allow}")
    found = in_wheel(call.kernel) if call.kernel else None
    return found and Remedy("library", f"{found.advice} {allow}".strip())


def in_wheel(kernel: str) -> Remedy | None:
    found = executorch.wheel_library_with(kernel)
    return found and Remedy(
        "library", f"The wheel's {found[0].name} has it: {found[1]}."
    )


def new_kernel(calls: list[Call], why_unwritable: WhyUnwritable) -> Remedy:
    if ready_for(calls):
        return Remedy("ready", "Opsmith has a ready kernel for it.")
    if reason := why_unwritable(calls):
        return Remedy(
            "none",
            f"Write this step with other operators. `new --for` cannot supply it: {reason}",
        )
    return Remedy("new", "Write a new kernel.")


def _why_lowering_stops(call: Call, runtime: Runtime) -> str:
    if not call.kernel and call.name not in runtime.guessed:
        return "it has no out variant"
    return "it is not a core ATen operator" * is_outside_core(call)


def _cheapest(
    calls: list[Call], runtime: Runtime, why_unwritable: WhyUnwritable
) -> Remedy:
    first = calls[0]
    if quantization.is_part(first.node):
        return _PART_OF_A_PATTERN
    if found := library(first, runtime):
        return found
    if first.name in runtime.guessed:
        return new_kernel(calls, lambda _: "")
    kinds = list({str(call.dtypes): call for call in calls}.values())
    if first.operator:
        if remedy := _by_rewrites(kinds, runtime):
            return remedy
        table = executorch.decompositions(first.operator)
        if table and all(_lowers(call, runtime, table) for call in kinds):
            return decomposing(first.name).remedy
        if all(_lowers(call, runtime, None) for call in kinds):
            return Remedy("delegate", XNNPACK)
    return new_kernel(calls, why_unwritable)


def _by_rewrites(kinds: list[Call], runtime: Runtime) -> Remedy | None:
    with contextlib.suppress(Exception), captured_log():
        found = [rewriting_for(_alone(c), Recipe(), runtime.runnable) for c in kinds]
        remedies = [each.way.remedy for each in found if each]
        if len(remedies) == len(kinds):
            return max(remedies, key=lambda remedy: remedy.kind == "ready")
    return None


def _alone(call: Call) -> torch.export.ExportedProgram:
    tensors = [
        torch.empty([_example(size) for size in tensor.shape], dtype=tensor.dtype)
        for tensor in filter(torch.is_tensor, archive.leaves(call.arguments))
    ]
    return torch.export.export(_OneCall(call), (tensors,))


def _lowers(call: Call, runtime: Runtime, table: dict[Any, Any] | None) -> bool:
    """Try one call alone, decomposed by ``table`` or else with the delegate."""
    with contextlib.suppress(Exception), captured_log():
        exported = _alone(call)
        exported = exported.run_decompositions(table) if table else exported
        edge = executorch.edge_program(exported, delegated=not table)
        return not lacking(in_model(exported, edge), runtime)
    return False


def _example(size: int | torch.SymInt) -> int:
    most = size_range(size)[1]
    known = example_size(size)
    return (
        known if known is not None else _UNKNOWN_SIZE if math.isinf(most) else int(most)
    )

"""The export stage: trace the samples, with dynamic sizes."""

from collections.abc import Callable
from typing import Any

import torch

from opsmith._upstream.sizes import size_range
from opsmith._upstream.tracing import PYTREE
from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.faults import Diagnosis, Fault, define
from opsmith.check.judging.comparing import outputs_of
from opsmith.check.variations.call import Call, Kind
from opsmith.check.variations.sizes import grown, mismatches, resized

_MAX_SAMPLES_EXPORTED = 4
_MAX_DYNAMIC_SIZES = 2


define(
    "fixed-size",
    "fake",
    "Keep sizes symbolic: do not pass them to int(), len() or range(). If they must "
    "be fixed, say `dynamic = false` in opsmith.toml.",
)
define("unbounded-size", "model", 'Give the size a bound: Dim("name", max=...).')


_EXPORT_CALL = (
    f"from {PYTREE} import tree_leaves, tree_map_only"
    + """
args, kwargs, bounds = data
class Call(torch.nn.Module):
    def forward(self, tensors):
        given = iter(tensors)
        a, k = tree_map_only(torch.Tensor, lambda _: next(given), (args, kwargs))
        return op(*a, **k)
tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
Dim = torch.export.Dim
shapes = [{d: Dim.DYNAMIC(max=bounds[n]) for d, n in enumerate(t.shape) if n in bounds}
          for t in tensors]
exported = torch.export.export(Call(), (tensors,), dynamic_shapes=(shapes,) if shapes else None)
print(exported)
"""
)


class CallModule(torch.nn.Module):
    """Takes a call's tensors; returns its results and the tensors that it mutated."""

    def __init__(self, operator: Callable[..., Any], call: Call) -> None:
        super().__init__()
        self._operator = operator
        self._call = call

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        given = dict(zip(self._call.tensors, tensors, strict=True))
        call = self._call.mapped(
            lambda name, _: (
                given[name].clone() if self._call.is_mutated(name) else given[name]
            )
        )
        return list(
            outputs_of(call, self._operator(*call.args, **call.kwargs)).values()
        )


def run(subject: Subject) -> str:
    # A program gets a copy of each input, even if a sample passes one tensor twice.
    samples = [sample.dense() for sample in subject.samples[:_MAX_SAMPLES_EXPORTED]]
    dynamic: dict[str, None] = {}
    for sample in samples:
        bounds = _dynamic_sizes(subject, sample)
        subject.programs.append(export_call(subject, sample, bounds))
        dynamic |= dict.fromkeys(map(sample.place_of, bounds))
    seen = {_dtypes(sample) for sample in samples}
    for sample in subject.samples[_MAX_SAMPLES_EXPORTED:]:
        if _dtypes(sample) not in seen:  # It takes another branch of the binding.
            seen.add(_dtypes(sample))
            subject.programs.append(export_call(subject, sample.dense(), {}))
    return f"the samples; dynamic: {', '.join(dynamic) or 'nothing'}"


def _dtypes(call: Call) -> tuple[torch.dtype, ...]:
    named = (value for value in call.values.values() if isinstance(value, torch.dtype))
    return (*(tensor.dtype for tensor in call.tensors.values()), *named)


def _accepts(subject: Subject, call: Call) -> bool:
    subject.attempt("Calling the operator on", call, "op(*args, **kwargs)")
    try:
        subject.run(subject.session.core_operator, call)
    except Exception:
        return False
    return subject.expected(call) is not None


def _dynamic_sizes(subject: Subject, sample: Call) -> dict[int, int]:
    """Find the sizes that the operator lets vary, and give each a bound."""
    sizes = sample.sizes if subject.description.dynamic else []
    varying = [n for n in sizes if _accepts(subject, resized(sample, n, grown(n)))]
    return {size: grown(size) for size in varying[:_MAX_DYNAMIC_SIZES]}


def export_call(subject: Subject, call: Call, bounds: dict[int, int]) -> Program:
    tensors = [tensor.clone() for tensor in call.tensors.values()]
    if call.kind is Kind.SAMPLE:
        tensors = [tensor.contiguous() for tensor in tensors]
    shapes = [
        {
            d: torch.export.Dim.AUTO(max=bounds[n])
            for d, n in enumerate(t.shape)
            if n in bounds
        }
        for t in tensors
    ]
    data = (call.args, call.kwargs, bounds)
    subject.session.attempt(f"Exporting {call.label}", _EXPORT_CALL, data=data)
    blame = Diagnosis("fake-error", f"A call on {call.label} cannot be exported.")
    with subject.session.blaming(blame):
        module = CallModule(subject.session.operator, call)
        exported = torch.export.export(
            module, (tensors,), dynamic_shapes=(shapes,) if shapes else None
        )
    for name, traced, dims in zip(
        call.tensors, traced_inputs(exported), shapes, strict=True
    ):
        for dim in dims:
            least, most = size_range(traced.shape[dim])
            if least == most:
                raise Fault(
                    "fixed-size",
                    f"Export fixed dimension {dim} of {name} at {least}, though the "
                    "kernel takes other sizes.",
                )

    varied = [
        resized(call, n, new) for n, most in bounds.items() for new in (most, 1, 0)
    ]
    trials = [_trial(subject, call, tensors)]
    trials += [_trial(subject, other) for other in varied if _accepts(subject, other)]
    if bounds:
        invalid = (
            other for other in mismatches(call) if subject.expected(other) is None
        )
        trials += [_trial(subject, other) for other in invalid]
    return Program(call.label, exported, _EXPORT_CALL, data, trials)


def _trial(
    subject: Subject, call: Call, inputs: list[torch.Tensor] | None = None
) -> Trial:
    inputs = inputs or [tensor.contiguous() for tensor in call.tensors.values()]
    return Trial(call.label, inputs, subject.expected(call), call)


def traced_inputs(exported: torch.export.ExportedProgram) -> list[torch.Tensor]:
    values = {node.name: node.meta.get("val") for node in exported.graph.nodes}
    inputs = (values.get(str(name)) for name in exported.graph_signature.user_inputs)
    return [value for value in inputs if isinstance(value, torch.Tensor)]

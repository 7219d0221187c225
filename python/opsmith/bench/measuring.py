"""The process that loads a project and times it. It prints a line of JSON for each result."""

import dataclasses
import functools
import json
import os
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.tracing import lighten_inductor
from opsmith.bench.results import Comparison
from opsmith.bench.timing import interleaved
from opsmith.check.context.session import summary
from opsmith.check.context.subject import Subject
from opsmith.check.process.fork import enter_project
from opsmith.check.products import Products
from opsmith.check.stages import load
from opsmith.check.stages.export import CallModule
from opsmith.check.stages.out_variant import lower_call
from opsmith.check.variations.call import Call, dtype_name
from opsmith.project.reading import read_project

Timed = Callable[[], object]


class CannotRun(Exception):
    """Its message says why."""


def comparisons(subject: Subject) -> Iterator[Comparison]:
    modes = {"eager": _eager, "compiled": _compiled, "executorch": _in_executorch}
    for number, sample in enumerate(subject.samples, 1):
        inputs = ", ".join(
            f"{dtype_name(t.dtype)}{list(t.shape)}" for t in sample.tensors.values()
        )
        torch.compiler.reset()
        for mode, prepare in modes.items():
            calls: dict[str, Timed] = {}
            notes: dict[str, None] = {}
            for role in ("kernel", "reference"):
                try:
                    call = prepare(subject, role, sample.copied())
                    call()
                    calls[role] = call
                except CannotRun as reason:
                    notes[str(reason)] = None
                except Exception as error:
                    notes[
                        f"the {role} fails this way: {textwrap.shorten(summary(error), 80)}"
                    ] = None
            timings = dict(zip(calls, interleaved(list(calls.values())), strict=True))
            yield Comparison(
                str(subject.description.operator),
                number,
                inputs,
                mode,
                timings.get("kernel"),
                timings.get("reference"),
                "; ".join(notes),
            )


def _function(subject: Subject, role: str, sample: Call) -> Callable[..., Any]:
    """Return what takes the sample's values in order, with no work of ours around it."""
    if role == "reference" and not subject.description.reference:
        raise CannotRun("there is no reference")
    function = subject.session.resolve(role) if role == "reference" else None
    function = function or subject.session.core_operator
    if not sample.kwargs:
        return function
    if role == "reference" and not subject.takes_keywords(function, sample):
        return function
    count, names = len(sample.args), list(sample.kwargs)
    return lambda *values: function(
        *values[:count], **dict(zip(names, values[count:], strict=True))
    )


def _eager(subject: Subject, role: str, sample: Call) -> Timed:
    return functools.partial(_function(subject, role, sample), *sample.values.values())


def _compiled(subject: Subject, role: str, sample: Call) -> Timed:
    if role == "kernel" and subject.description.twin:
        raise CannotRun("compiled code calls PyTorch's own kernel")
    if reason := subject.description.eager_only:
        raise CannotRun(reason)
    function = _function(subject, role, sample)
    compiled = torch.compile(
        lambda *values: function(*values), dynamic=False, fullgraph=True
    )
    return functools.partial(compiled, *sample.values.values())


def _in_executorch(subject: Subject, role: str, sample: Call) -> Timed:
    description, operator = subject.description, subject.session.operator
    if reason := description.torch_only:
        raise CannotRun(reason)
    if not description.executorch:
        raise CannotRun("no ExecuTorch library in opsmith.toml")
    if role == "reference" and description.twin:
        raise CannotRun("ExecuTorch has no other kernel for it")
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    tensors = [tensor.contiguous() for tensor in sample.tensors.values()]
    if role == "kernel":
        exported = torch.export.export(CallModule(operator, sample), (tensors,))
        lowered = lower_call(operator, exported)
    else:
        function = _function(subject, role, sample)
        module = CallModule(lambda *a, **k: function(*a, *k.values()), sample)
        exported = torch.export.export(module, (tensors,))
        lowered = to_edge_transform_and_lower(exported).to_executorch()
    program = Runtime.get().load_program(lowered.buffer)
    method = program.load_method("forward")
    return lambda: (program, method.execute(tensors))  # The program owns its memory.


def main(job: dict[str, Any]) -> None:
    # What the project prints goes to the log, and not among the results.
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    lighten_inductor()
    with torch.no_grad():
        chosen = read_project(job["description"]).select(job["operators"])
        for subject in enter_project(
            chosen, Products(**job["products"]), Path(job["folder"])
        ):
            load.run(subject)
            for comparison in comparisons(subject):
                print(json.dumps(dataclasses.asdict(comparison)), file=results)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
    os._exit(0)  # Tearing PyTorch down takes a second, and serves no one.

"""The process that loads a project and times it."""

import dataclasses
import functools
import json
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream.tracing import lighten_inductor
from opsmith.bench.results import Comparison, Profile
from opsmith.bench.timing import interleaved
from opsmith.bench.whole_model import time_model
from opsmith.check.context.session import summary
from opsmith.check.context.subject import Subject
from opsmith.check.events import LOG_FILE
from opsmith.check.process.fork import enter_project
from opsmith.check.products import Products
from opsmith.check.stages import load
from opsmith.check.stages.export import CallModule
from opsmith.check.stages.out_variant import lower_call
from opsmith.check.variations.call import Call
from opsmith.model.places import dtype_name
from opsmith.model.preload import THREADS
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


def measure(
    file: Path,
    operators: Sequence[str],
    products: Products,
    with_model: bool,
    folder: Path,
    on_step: Callable[[str], None],
) -> tuple[Comparison | None, Profile | None]:
    """Announce each operator's results as lines of JSON, and return the model's."""
    torch.set_num_threads(THREADS)
    lighten_inductor()
    project = read_project(file)
    (folder / LOG_FILE).touch()
    model = project.model if with_model else None
    model = model if model and model.executorch and not model.torch_only else None
    chosen = [
        *(project.operators if with_model else project.select(operators)),
        *filter(None, [model]),
    ]
    with torch.no_grad():
        subjects = enter_project(chosen, products, folder) if chosen else []
        for subject in subjects:
            load.run(subject)
        subjects = [one for one in subjects if not one.description.is_model]
        for subject in (one for one in subjects if one.description.name in operators):
            for comparison in comparisons(subject):
                on_step(json.dumps(dataclasses.asdict(comparison)))
    return time_model(model, subjects) if model else (None, None)

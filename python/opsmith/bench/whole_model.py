"""Time a project's model with its kernels, and with their references in their place."""

import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import torch

from opsmith.bench.profiling import caller, profile
from opsmith.bench.results import Comparison, Profile
from opsmith.bench.timing import interleaved
from opsmith.check.context.subject import Subject
from opsmith.model import attempt
from opsmith.model.attempt import Failure, Limits, Program
from opsmith.model.messages import cause_of
from opsmith.model.places import operator_of, spelled
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference
from opsmith.model.trials import Trial, example_of, trials_of
from opsmith.project.description import MODEL, Description
from opsmith.rewrites.graphs import nodes


class NotTimed(Exception):
    """Its message says why."""


def time_model(
    model: Description, operators: Sequence[Subject]
) -> tuple[Comparison, Profile | None]:
    lower = (
        pkgutil.resolve_name(model.lower)
        if model.lower
        else Recipe(**model.recipe).lower
    )
    limits, inputs, programs, note = Limits(model.tolerance, 0), "", [], ""
    try:
        torch.manual_seed(0)
        module, example, shapes = pkgutil.resolve_name(str(model.model))()
        exported = torch.export.export(module, tuple(example), dynamic_shapes=shapes)
        reference, given = Reference(exported), example_of(exported)
        inputs, trials = spelled(given), trials_of(reference, [given])

        def with_references() -> Program:
            plain = exported.run_decompositions(_references(exported, operators))
            return _right(plain, lower, reference, trials, limits)

        with attempt.child(with_references) as meanwhile:
            programs.append(_right(exported, lower, reference, trials, limits))
            programs.append(meanwhile.result())
    except Exception as error:
        why = (
            str(error)
            if isinstance(error, NotTimed | attempt.NotLowered)
            else cause_of(error)
        )
        whose = "With the references it is" if programs else "It is"
        note = f"{whose} not timed. {why.splitlines()[0]}"
    if not programs:
        return Comparison(MODEL, 1, inputs, "executorch", None, None, note), None
    own, *other = interleaved([caller(program, given) for program in programs])
    comparison = Comparison(
        MODEL, 1, inputs, "executorch", own, next(iter(other), None), note
    )
    return comparison, profile(programs[0], given, own)


def _right(
    exported: torch.export.ExportedProgram,
    lower: Callable[..., Any],
    reference: Reference,
    trials: list[Trial],
    limits: Limits,
) -> Program:
    program = attempt.lowered_apart(exported, lower)
    ran = attempt.run(program.data, program.method, trials, limits)
    failure = (
        ran
        if isinstance(ran, Failure)
        else attempt.judged(reference, trials, ran, limits)
    )
    if failure and not (failure.difference and failure.difference.is_rounding):
        raise NotTimed(f"{failure.problem} `opsmith check` says why.")
    return program


def _references(
    exported: torch.export.ExportedProgram, operators: Sequence[Subject]
) -> dict[Any, Callable[..., Any]]:
    """Another's operator has itself for a reference, which cannot take its place."""
    called = set(map(operator_of, nodes(exported)))
    table = {
        subject.session.operator: _with_defaults(subject)
        for subject in operators
        if subject.session.operator in called
        and subject.description.reference
        and not subject.description.twin
    }
    if not table:
        raise NotTimed("It calls no kernel that a reference can stand in for.")
    return table


def _with_defaults(subject: Subject) -> Callable[..., Any]:
    function = subject.reference

    def reference(*args: Any, **kwargs: Any) -> Any:
        call = subject.as_call("the model's call", subject.by_name(args) | kwargs)
        return function(*call.args, **call.kwargs)

    return reference

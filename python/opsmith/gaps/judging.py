"""The process that loads a model or a program, and gives the verdict."""

import dataclasses
from collections.abc import Callable

import torch

from opsmith import pte
from opsmith._upstream import executorch
from opsmith.model import whole
from opsmith.model.attempt import Limits, child
from opsmith.model.examining import (
    LEAST_TIMEOUT,
    Examination,
    command_for,
)
from opsmith.model.files import FailsInPyTorch, ModelError, Request, is_model
from opsmith.model.loading import Runtime
from opsmith.model.names import calls, remedies
from opsmith.model.preload import warm_up
from opsmith.model.programs import run_program
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Gap, Verdict
from opsmith.scaffold.for_model.entries import why_unwritable
from opsmith.system.children import Died
from opsmith.system.processes import describe_exit

_BY_NAMES = "Nothing was run: only the names of operators were compared."


def judge_in_fork(request: Request) -> Verdict:
    warm_up()
    try:
        with child(lambda: judge(request, lambda _: None)) as judging:
            return judging.result()
    except Died as died:
        raise ModelError(f"The worker process {describe_exit(died.status)}.") from None


def judge(request: Request, on_step: Callable[[str], None]) -> Verdict:
    if not is_model(request.file):
        return _judge_program(request)
    runtime = Runtime(request.libraries, request.imports)
    programs = runtime.load(request.file, request.trust)
    verdicts = [
        _judge_model(each, runtime, request, on_step) for each in programs.values()
    ]
    if len(verdicts) == 1:
        return verdicts[0]
    by_name = dict(zip(programs, verdicts, strict=True))
    return Verdict(
        tuple(gap for each in verdicts for gap in each.gaps),
        tuple(f"{call} of {name}" for name, v in by_name.items() for call in v.calls),
        tuple(dict.fromkeys(note for each in verdicts for note in each.notes)),
    )


def as_shipped(
    request: Request, runtime: Runtime, on_step: Callable[[str], None]
) -> tuple[Verdict, Examination | None]:
    """Judge a model as `pack` lowers it, which is as a project does."""
    exported = runtime.load_one(request.file, request.trust)
    if runtime.guessed:
        return Verdict(_by_names(exported, runtime), notes=(_BY_NAMES,)), None
    examination = Examination.of(
        exported,
        runtime,
        Recipe(request.delegate, seed=request.seed),
        request.timeout,
        on_step,
        why_unwritable,
    )
    verdict = examination.verdict(rewrites_first=True)
    command = command_for(verdict.gaps)
    return dataclasses.replace(
        verdict, command=command
    ), examination if command else None


def _by_names(
    exported: torch.export.ExportedProgram, runtime: Runtime
) -> tuple[Gap, ...]:
    training = whole.training_gap(exported)
    made = calls.in_model(whole.as_after_eval(exported) if training else exported)
    return (*filter(None, [training]), *_gaps_of(made, runtime))


def _judge_model(
    exported: torch.export.ExportedProgram,
    runtime: Runtime,
    request: Request,
    on_step: Callable[[str], None],
) -> Verdict:
    if request.quick or runtime.guessed:
        gaps = _by_names(exported, runtime)
        return Verdict(
            gaps, notes=(_BY_NAMES,), command=_command_by_names(gaps, runtime)
        )
    as_in_guide = Recipe(
        request.delegate,
        initial_state=False,
        acyclic=False,
        detached=False,
        wide_sums=False,
    )
    examination = Examination.of(
        exported, runtime, as_in_guide, request.timeout, on_step, why_unwritable
    )
    try:
        verdict = examination.verdict()
    except FailsInPyTorch as error:
        if not (gaps := _by_names(exported, runtime)):
            raise
        return Verdict(gaps, notes=(str(error), _BY_NAMES))
    right = examination.right
    kernels = right.program.method.operators if right and right.program else ()
    is_stock = not request.libraries and all(map(executorch.is_linkable, kernels))
    return dataclasses.replace(verdict, command=command_for(verdict.gaps) * is_stock)


def _command_by_names(gaps: tuple[Gap, ...], runtime: Runtime) -> str:
    """Whether `pack` succeeds is not known without a run, while `new --for` takes any model."""
    lacks_kernel = any(gap.remedy.kind in ("ready", "new") for gap in gaps)
    return "new" * (lacks_kernel and not runtime.guessed)


def _judge_program(request: Request) -> Verdict:
    runtime = Runtime(request.libraries, request.imports)
    found = pte.inspect(
        request.file
    )  # First, since looking for a way out loads kernels.
    verdict = Verdict((), notes=(_BY_NAMES,))
    if found.missing_kernels:
        gaps = _gaps_of(calls.in_program(request.file, runtime), runtime)
        verdict = dataclasses.replace(verdict, gaps=gaps)
    elif found.ok and not request.quick:
        data = request.file.read_bytes()
        limits = Limits(0, request.timeout or LEAST_TIMEOUT + len(data) // 10**6)
        verdict = run_program(data, found.methods, limits)
    return dataclasses.replace(verdict, program=found)


def _gaps_of(made: list[calls.Call], runtime: Runtime) -> tuple[Gap, ...]:
    groups = calls.lacking(made, runtime)
    return tuple(remedies.gap_of(group, runtime, why_unwritable) for group in groups)

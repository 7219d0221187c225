"""The model's stages, where they differ from an operator's."""

import copy
import functools
import math
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from opsmith._upstream.sizes import size_range
from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.diagnoses import models
from opsmith.check.diagnoses.lowering import why_model_not_lowered
from opsmith.check.diagnoses.programs import why_not_loaded
from opsmith.check.events import KEPT_FOLDER
from opsmith.check.faults import UNKNOWN, Diagnosis, DoesNotApply, Fault
from opsmith.check.judging.comparing import Outputs, flattened, named
from opsmith.check.stages.compile import TRACING, why_not_traced
from opsmith.check.stages.executorch import LOAD, RUN
from opsmith.check.stages.export import traced_inputs
from opsmith.model import attempt, plain, whole
from opsmith.model.attempt import Attempt, Failure, Limits
from opsmith.model.comparing import signal_to_noise
from opsmith.model.examining import default_timeout
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.reference import Reference, Run
from opsmith.model.results import Verdict, counted
from opsmith.model.self_test import keep_model
from opsmith.model.trials import trials_of

# Seconds to build a model and trace it, since its size is not known before that.
_PATIENCE = 600
_MOST_SPLITS = 3

_COMPILE = """
model, inputs, _ = pkgutil.resolve_name({name!r})()
torch.testing.assert_close(torch.compile(copy.deepcopy(model))(*inputs), model(*inputs))
"""
_EXPORT = """
model, inputs, shapes = pkgutil.resolve_name({name!r})()
exported = torch.export.export(model, inputs, dynamic_shapes=shapes)
print(exported.range_constraints)
"""
_LOWER = """
from executorch.exir import to_edge_transform_and_lower
to_edge_transform_and_lower(exported).to_executorch()
"""


def compile_stage(subject: Subject) -> str:
    name = str(subject.description.model)
    script, subject.session.patience = _COMPILE.format(name=name), _PATIENCE
    subject.session.attempt(
        "Compiling the model", script, if_crash=Diagnosis("crash", role="model")
    )

    def outputs(prepare: Callable[[Any], Any]) -> Outputs:
        torch.manual_seed(0)
        with torch.no_grad():
            return named(
                flattened(prepare(copy.deepcopy(model))(*copy.deepcopy(inputs)))
            )

    try:
        torch.manual_seed(0)
        model, inputs, _ = pkgutil.resolve_name(name)()
        is_traced = isinstance(model, torch.fx.GraphModule)
        expected = {} if is_traced else outputs(lambda eager: eager)
    except Exception:  # The export stage says why.
        raise DoesNotApply("it does not run eagerly") from None
    if is_traced:
        raise DoesNotApply("it is traced already")
    try:
        actual = outputs(functools.partial(torch.compile, backend=TRACING))
    except Exception as error:
        cause = "The model runs eagerly, and torch.compile cannot trace it."
        raise why_not_traced(
            error, Fault("tracing-error", cause, fix=UNKNOWN)
        ) from error
    # Compiled dropout draws other numbers.
    is_training = any(module.training for module in model.modules())
    if not is_training and (fault := subject.differs(actual, expected)):
        cause = f"Under torch.compile the model differs: {fault}. Each operator alone is right."
        raise Fault("tracing-error", cause, fix=UNKNOWN)
    return "traced, forward only"


def export_stage(subject: Subject) -> str:
    name = str(subject.description.model)
    session, script = subject.session, _EXPORT.format(name=name)
    session.patience = _PATIENCE
    example = session.resolve("model")
    session.attempt(
        "Exporting the model", script, if_crash=Diagnosis("crash", role="model")
    )
    torch.manual_seed(0)
    cause = (
        f"{name} must return a model that runs, its inputs and their dynamic shapes."
    )
    fix = "Make it run in plain PyTorch first. The symptom is its error there."
    with (
        session.blaming(Diagnosis("python-error", cause, "model", fix)),
        torch.no_grad(),
    ):
        model, inputs, shapes = example()
        # Twice, on a copy, since the model may keep state from call to call.
        eager = copy.deepcopy(model)
        expected = [
            copy.deepcopy(flattened(eager(*copy.deepcopy(inputs)))) for _ in range(2)
        ]
    with session.blaming(Diagnosis("tracing-error", "The model cannot be exported.")):
        exported = plain.export(model, tuple(inputs), shapes)
    if gap := whole.training_gap(exported):
        raise Fault("training-mode", gap.problem)
    if subject.description.executorch:
        _require_bounds(exported)
    reference = Reference(exported)
    done = Attempt(trials=trials_of(reference))
    run = Run(reference.module)
    for turn, wanted in zip(("first", "second"), expected, strict=True):
        got = flattened(run(done.trials[0].inputs))[-len(wanted) :]
        if not reference.is_random and (
            fault := subject.differs(named(got), named(wanted))
        ):
            raise Fault(
                "tracing-error",
                f"Exporting changes the model: on its {turn} call, {fault}.",
                "model",
                "Keep its state in buffers. Export takes a Python value for a constant.",
            )
    session.patience = default_timeout(exported)
    subject.model = reference, done
    subject.programs.append(Program("the model", exported, script, None, []))
    return f"by {name}"


def lowering_stage(subject: Subject) -> str:
    assert subject.model
    session, (program,), done = subject.session, subject.programs, subject.model[1]
    own = subject.description.lower
    lower = (
        session.resolve("lower") if own else Recipe(**subject.description.recipe).lower
    )
    last = f"pkgutil.resolve_name({own!r})(exported)" if own else _LOWER
    session.attempt(
        "Lowering the model",
        f"{program.script}\n{last}",
        if_crash=Diagnosis("lowering-error"),
    )
    try:
        done.program = attempt.lowered_apart(program.exported, lower)
    except attempt.NotLowered as error:
        _blame_lowering(subject, lower, str(error))
    program.file, program.method = session.folder / "model.pte", done.program.method
    program.file.write_bytes(done.program.data)
    delegation = done.program.delegation
    splits = [f"split by {split}" for split in dict.fromkeys(delegation.splits)]
    splits[_MOST_SPLITS:] = ["…"] * (len(splits) > _MOST_SPLITS)
    return "; ".join([f"{len(done.program.data):,} bytes", str(delegation), *splits])


def executorch_stage(subject: Subject) -> str:
    assert subject.model
    session, (program,), (reference, done) = (
        subject.session,
        subject.programs,
        subject.model,
    )
    assert done.program
    limits, first = Limits(subject.description.tolerance, 0), done.trials[0]
    session.attempt(
        "Running the model in ExecuTorch",
        LOAD.format(file=str(program.file)) + RUN,
        data=(first.inputs, first.outputs),
    )
    ran = attempt.run(done.program.data, done.program.method, done.trials, limits)
    if isinstance(ran, Failure):
        raise _why_failed(subject, ran, models.examined(subject))
    done.results = ran
    failure = attempt.judged(reference, done.trials, ran, limits)
    note = f"{counted(len(ran), 'call')} right, within {limits.tolerance:g}"
    if failure or reference.is_random:
        verdict = models.examined(subject)
        is_explained = not failure or (
            failure.difference and failure.difference.is_rounding
        )
        if models.faults_in(verdict) or not is_explained:
            raise _why_failed(subject, failure, verdict)
        note = f"{counted(len(ran), 'call')} ran, and each part is right on its own"
    elif reference.is_quantized and (
        noise := signal_to_noise(reference, first, ran[0])
    ):
        note = f"{counted(len(ran), 'call')} right: {noise}"
    # The runner has the same kernels, so it has to give the same results.
    inputs = attempt.given_to(done.program.method, first.inputs)
    program.trials.append(Trial(first.label, inputs, named(ran[0])))
    keep_model(
        session.folder / KEPT_FOLDER,
        reference,
        done,
        limits.tolerance,
        session.loaded.kernels,
    )
    return note


def _blame_lowering(subject: Subject, lower: attempt.Lower, symptom: str) -> NoReturn:
    exported, verdict = subject.programs[0].exported, models.examined(subject)
    fault, cause = models.with_way_out(subject, verdict), None
    if not fault:
        try:
            lower(exported)  # Again and here, for the traceback or the crash.
        except Exception as error:
            fault, cause = why_model_not_lowered(exported, error), error
    fault = (
        fault
        or next(map(models.as_fault, models.faults_in(verdict)), None)
        or Fault("lowering-error", "ExecuTorch cannot lower the model.")
    )
    fault.symptom = fault.symptom or symptom
    raise fault from cause


def _require_bounds(exported: torch.export.ExportedProgram) -> None:
    for position, traced in enumerate(traced_inputs(exported)):
        for dim, size in enumerate(traced.shape):
            if math.isinf(size_range(size)[1]):
                raise Fault(
                    "unbounded-size",
                    f"Dimension {dim} of the model's input {position} has no maximum. "
                    "ExecuTorch would take the example's size for one, and refuse "
                    "anything larger.",
                )


def _why_failed(subject: Subject, failure: Failure | None, verdict: Verdict) -> Fault:
    assert subject.model
    reference, done = subject.model
    if fault := models.with_way_out(subject, verdict):
        return fault
    if failure and failure.kind == "kernel":
        return why_not_loaded(subject, subject.programs[0], "")
    if gaps := models.faults_in(verdict):
        return models.as_fault(gaps[0])
    assert failure
    # The recipe alone gives a right program, so the project's own lowering is at fault.
    if gap := whole.state_gap(reference, done.trials, subject.description.tolerance):
        return Fault("buffer-not-initialized", f"{failure.problem} {gap.problem}")
    fault = Fault(
        "lowering-error",
        f"{failure.problem} Each operator alone is right.",
        fix="Look at how the model is lowered. If that may round its results this much, "
        "raise `tolerance` under [model] in opsmith.toml.",
    )
    fault.symptom = failure.symptom
    return fault

"""The model's stages, where they differ from an operator's."""

import copy
import functools
import math
import pkgutil
from collections.abc import Callable
from typing import Any

import torch

from opsmith._upstream.sizes import size_range
from opsmith.check.context.comparing import Outputs, flattened, named
from opsmith.check.context.keeping import keep_model
from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.diagnoses.models import require_deterministic
from opsmith.check.events import KEPT_FOLDER
from opsmith.check.faults import UNKNOWN, Diagnosis, DoesNotApply, Fault
from opsmith.check.stages.compile import TRACING, why_not_traced
from opsmith.check.stages.executorch import run_programs
from opsmith.check.stages.export import traced_inputs

_COMPILE = """
model, inputs, _ = pkgutil.resolve_name({name!r})()
torch.testing.assert_close(torch.compile(copy.deepcopy(model))(*inputs), model(*inputs))
"""
_EXPORT = """
model, inputs, shapes = pkgutil.resolve_name({name!r})()
exported = torch.export.export(model, inputs, dynamic_shapes=shapes)
print(exported.range_constraints)
"""


def compile_stage(subject: Subject) -> str:
    name = str(subject.description.model)
    script = _COMPILE.format(name=name)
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
        require_deterministic(model, inputs)
        # Twice, on a copy, since the model may keep state from call to call.
        eager = copy.deepcopy(model)
        trials = [
            Trial(
                f"the model's {turn} call",
                [
                    leaf.detach() if torch.is_tensor(leaf) else leaf
                    for leaf in flattened(inputs)
                ],
                copy.deepcopy(named(flattened(eager(*copy.deepcopy(inputs))))),
            )
            for turn in ("first", "second")
        ]
    with session.blaming(Diagnosis("tracing-error", "The model cannot be exported.")):
        exported = torch.export.export(model, tuple(inputs), dynamic_shapes=shapes)
    for position, traced in enumerate(
        traced_inputs(exported) if subject.description.executorch else ()
    ):
        for dim, size in enumerate(traced.shape):
            if math.isinf(size_range(size)[1]):
                raise Fault(
                    "unbounded-size",
                    f"Dimension {dim} of the model's input {position} has no maximum. "
                    "ExecuTorch would take the example's size for one, and refuse "
                    "anything larger.",
                )
    subject.programs.append(Program("the model", exported, script, None, trials))
    return f"by {name}"


def executorch_stage(subject: Subject) -> str:
    right, _ = run_programs(subject, "", None)
    keep_model(subject, subject.session.folder / KEPT_FOLDER)
    return f"{right} calls right, within {subject.description.tolerance:g}"

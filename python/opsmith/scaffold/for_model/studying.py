"""Find out what a project needs for a model: its kernels, their samples, and a recipe."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from opsmith import rewrites
from opsmith._upstream import executorch
from opsmith.model import quantization
from opsmith.model.examining import Examination
from opsmith.model.loading import WHEEL_MODULES, Runtime
from opsmith.model.names import calls, remedies
from opsmith.model.places import name_of, tensors_of
from opsmith.model.plain import PlainModel, plain_model
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Verdict
from opsmith.project.keys import FAMILIES
from opsmith.rewrites.graphs import nodes
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.for_model import recording
from opsmith.scaffold.for_model.entries import why_unwritable

Group = list[calls.Call]


@dataclass
class Study:
    model: PlainModel
    #: The keys of [model] in opsmith.toml.
    settings: dict[str, Any]
    #: The calls of each operator whose kernel the project has, or has to have.
    needed: list[Group] = field(default_factory=list)
    #: Their arguments on the example inputs, by operator.
    made: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The modules that define the other operators which it calls, and that are rewritten.
    definers: list[str] = field(default_factory=list)


def study(
    file: Path,
    runtime: Runtime,
    trust: bool,
    recipe: Recipe,
    on_step: Callable[[str], None],
    present: Collection[str] = (),
    verdict: Verdict | None = None,
) -> Study:
    """Examine a model, and record the calls of the kernels that it needs.

    :param present: The operators that the project has, whose calls are recorded too.
    :param verdict: If the model was examined already. ``recipe`` is then what that gave.
    """
    exported = runtime.load_one(file, trust)
    for name in sorted(runtime.guessed):
        raise ScaffoldError(
            f"The model calls {name}, which nothing here defines. Its PyTorch kernel is "
            "the reference, so name its module with --import."
        )
    model = plain_model(exported)
    notes = []
    if not verdict:
        examination = Examination.of(
            model.exported, runtime, recipe, None, on_step, why_unwritable
        )
        verdict, recipe = examination.verdict(rewrites_first=True), examination.recipe
        if names := ", ".join(verdict.rewritten):
            notes.append(f"The rewrites under [model] in opsmith.toml replace {names}.")
    settings = dict(verdict.settings)
    notes += _notes(verdict, model, present)
    if own := [name for name in recipe.rewrites if name not in FAMILIES]:
        # Their modules import Opsmith, which a project does without.
        exported = rewrites.apply(exported, keep=recipe.keep, families=own)
        model = plain_model(exported)
        settings["rewrites"] = [name for name in recipe.rewrites if name in FAMILIES]
        notes.append(
            f"The project's copy of the model is rewritten by {', '.join(own)}."
        )
    # A project keeps its own operators whole without being told to.
    if kept := [name for name in settings.pop("keep", ()) if name not in present]:
        settings["keep"] = kept
    found = Study(model, settings, notes=notes)
    if not all(t.is_contiguous() for t in tensors_of(exported.example_inputs)):
        found.notes.append(
            "An example input has another layout. The project's copy of the model takes "
            "it contiguous, as the runner's files hold it."
        )
    called = set(map(name_of, nodes(model.exported)))
    is_own = any(name.startswith("aten::") or name in called for name in present)
    if is_own or any(gap.remedy.kind in ("ready", "new") for gap in verdict.gaps):
        _find_kernels(found, recipe, verdict, runtime, present)
    own_kernels = {*present, *(group[0].name for group in found.needed)}
    definers = (runtime.definers.get(name) for name in called - own_kernels)
    found.definers = sorted(set(filter(None, definers)) - {*WHEEL_MODULES.values()})
    if recording.has_unstable_ties(found.made):
        recording.make_sorts_stable(exported)
        found.model = plain_model(exported)
        _find_kernels(found, recipe, verdict, runtime, present)
        found.notes.append(
            "The model sorts equal elements, whose order PyTorch leaves open. In the "
            "project's copy of it every sort is stable, so that the results can agree."
        )
    return found


def _find_kernels(
    found: Study,
    recipe: Recipe,
    verdict: Verdict,
    runtime: Runtime,
    present: Collection[str],
) -> None:
    prepared: torch.export.ExportedProgram = recipe.prepared(found.model.exported)
    edge, faulty = calls.to_edge(prepared), {gap.operator for gap in verdict.gaps}
    made = calls.in_model(prepared, edge)
    found.needed = [
        group
        for group in calls.lacking(made, runtime)
        if group[0].name not in present
        and not remedies.library(group[0], runtime)
        and not quantization.is_part(group[0].node)
        and (group[0].name in faulty or not executorch.xnnpack_may_take(group[0].name))
        and (remedies.ready_for(group) or not why_unwritable(group))
    ]
    own = ([call for call in made if call.name == name] for name in sorted(present))
    found.needed += filter(None, own)
    inputs = found.model.exported.example_inputs[0]
    every = [call for group in found.needed for call in group]
    found.made = recording.record(edge, inputs, every)


def _notes(verdict: Verdict, model: PlainModel, present: Collection[str]) -> list[str]:
    notes = []
    for gap in (gap for gap in verdict.gaps if gap.operator not in present):
        whose = f"{gap.operator}: " * bool(gap.operator)
        if gap.remedy.kind in ("export", "none"):
            notes.append(
                f"The check will fail until you change the model. {whose}{gap.problem} "
                f"{gap.remedy.advice} Then run `opsmith sync --for`."
            )
        elif gap.remedy.kind not in ("ready", "new", "library"):
            notes.append(
                f"{whose}{gap.problem} [model] in opsmith.toml has the way out."
            )
        elif gap.operator.startswith("llama::"):
            notes.append(
                "The wheel has the LLM kernels only for Python, so the runner stage needs "
                "custom_ops of a runtime built from source."
            )
    if model.was_unbounded:
        notes.append(
            "An input's size has no maximum, which ExecuTorch needs. It is now the "
            "example's; raise it in model.py."
        )
    return list(dict.fromkeys(notes))

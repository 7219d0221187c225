"""Why a model fails, when each of the project's operators is right on its own."""

import shlex
import sys

import tomlkit

from opsmith.check.context.subject import Subject
from opsmith.check.faults import Fault, define
from opsmith.model.examining import Examination
from opsmith.model.loading import Runtime
from opsmith.model.recipe.lowering import Recipe
from opsmith.model.results import Gap, Verdict

define("training-mode", "model", "Call eval() on the model before you return it.")
define("built-in-fault", "model", "Write that step of the model with other operators.")


def examined(subject: Subject) -> Verdict:
    """Do as `opsmith inspect` does, with the recipe of opsmith.toml."""
    description, session = subject.description, subject.session
    examination = Examination.of(
        subject.programs[0].exported,
        Runtime((), ()),
        Recipe(**description.recipe),
        None,
        lambda _: session.emit({}),  # It is not hanging.
        tolerance=description.tolerance,
    )
    return examination.verdict()


def faults_in(verdict: Verdict) -> list[Gap]:
    """A project links the wheel's libraries, so it has their kernels."""
    is_linked = "keep" not in verdict.settings
    return [g for g in verdict.gaps if not (is_linked and g.remedy.kind == "library")]


def with_way_out(subject: Subject, verdict: Verdict) -> Fault | None:
    """Return the fault, if some keys under [model] were found to get round it."""
    own, recipe = subject.description.recipe, verdict.settings
    keys = {key: value for key, value in recipe.items() if own.get(key) != value}
    if not keys or not (gaps := faults_in(verdict)):
        return None
    if "kernels" in keys.get("rewrites", ()):
        fix = "Save the exported model, and run `opsmith sync --for` on it to get the kernels."
        return as_fault(gaps[0], "description", fix)
    table = tomlkit.inline_table()
    table.update(keys)
    gap = next(
        (g for g in gaps if g.remedy.kind not in ("new", "ready", "none")), gaps[0]
    )
    fix = (
        f"Add {table.as_string()[1:-1]} under [model] in opsmith.toml, and run `opsmith "
        f"sync`. That was tried, and does this: {gap.remedy.advice}"
    )
    return as_fault(gap, "description", fix)


def as_fault(gap: Gap, role: str = "", fix: str = "") -> Fault:
    call = f"{gap.operator} in {gap.places[0]} is at fault. " if gap.operator else ""
    fault = Fault("built-in-fault", f"{call}{gap.problem}", role, fix)
    fault.symptom = gap.symptom
    fault.command = gap.script and shlex.join([sys.executable, gap.script])
    return fault

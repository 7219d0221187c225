"""Work out the files of a project for a model: its operators, their samples, the model."""

import ast
import io
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream import archive
from opsmith._upstream.operators import PYTORCH_NAMESPACES
from opsmith.gaps import calls, recording, remedies
from opsmith.gaps.loading import WHEEL_MODULES, Runtime
from opsmith.project import names
from opsmith.project.operator import OperatorName
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import formatted
from opsmith.scaffold.for_model.entries import entry_for
from opsmith.scaffold.render.rendering import Renderer
from opsmith.scaffold.schema.blueprint import Blueprint
from opsmith.scaffold.syncing import Plan
from opsmith.scaffold.writing import plan_entries
from opsmith.system.transaction import Content

# As many as a check varies. A call with other dtypes is kept beyond that.
_MAX_SAMPLES = 8
_SAMPLES = '''def samples() -> list[dict[str, Any]]:
    """The calls that the model made, with their values."""
    return torch.load(Path(__file__).with_suffix(".pt"))
'''

Group = list[calls.Call]


@dataclass
class ModelPlan:
    plan: Plan
    #: The files that are not text.
    data: dict[str, Content] = field(default_factory=dict)
    unwritten: list[str] = field(default_factory=list)


def plan_for_model(
    folder: Path, file: Path, imports: Iterable[str], trust: bool
) -> ModelPlan:
    runtime = Runtime((), imports)
    programs = runtime.load(file, trust)
    if len(programs) > 1:
        raise ScaffoldError(
            f"{file} holds several models: {', '.join(programs)}. A project is for one, "
            "so save that with torch.export.save."
        )
    (exported,) = programs.values()
    for name in sorted(runtime.guessed):
        raise ScaffoldError(
            f"The model calls {name}, which nothing here defines. Its PyTorch kernel is "
            "the reference, so name its module with --import."
        )
    notes = []
    model, needed, served, made = _examine(exported, runtime)
    if recording.has_unstable_ties(made):
        recording.make_sorts_stable(exported)
        model, needed, served, made = _examine(exported, runtime)
        notes.append(
            "The model sorts equal elements, whose order PyTorch leaves open. In the "
            "project's copy of it every sort is stable, so that the results can agree."
        )
    if model.was_unbounded:
        notes.append(
            "An input's size has no maximum, which ExecuTorch needs. It is now the "
            "example's; raise it in model.py."
        )

    ready = [remedies.ready_for(group) for group in needed]
    entries = [
        own.entry if own else entry_for(group, _definer(group[0], runtime))
        for group, own in zip(needed, ready, strict=True)
    ]
    planned = ModelPlan(plan_entries(folder, entries, _package(folder)))
    plan = planned.plan
    for blueprint, group, own in zip(plan.blueprints, needed, ready, strict=True):
        if not blueprint.supplies:
            raise ScaffoldError(
                f"The model calls {group[0].name}. {blueprint.notes[0]}"
            )
        if own:
            plan.files |= own.sources(names.cpp_namespace(blueprint.package))
            plan.files[blueprint.file("reference")] = own.python
        else:
            planned.unwritten.append(blueprint.file("kernel"))
            remedy = remedies.gap_of(group, runtime).remedy
            if remedy.kind in ("decomposition", "delegate"):
                notes.append(
                    f"{group[0].name} can do without a kernel. Take it out of opsmith.toml, "
                    f"run `opsmith sync`, and in export.py: {remedy.advice}"
                )
        _add_samples(planned, blueprint, made[group[0].name])
        _add_definer(planned, blueprint.entry.defined_by)
    _add_model(planned, model, [group[0] for group in served])
    plan.notes += notes
    return planned


def _examine(
    exported: torch.export.ExportedProgram, runtime: Runtime
) -> tuple[
    recording.PlainModel, list[Group], list[Group], dict[str, list[dict[str, Any]]]
]:
    """Return the model, the calls that need a kernel, the other gaps, and the arguments."""
    model = recording.plain_model(exported)
    edge = calls.to_edge(model.exported)
    groups = calls.lacking(calls.in_model(model.exported, edge), runtime)
    needed = [group for group in groups if remedies.needs_a_kernel(group[0], runtime)]
    served = [group for group in groups if not any(group is other for other in needed)]
    if not needed:
        advice = (
            f" {g[0].name}: {remedies.gap_of(g, runtime).remedy.advice}" for g in served
        )
        raise ScaffoldError(
            f"The model needs no new kernel, so no project.{''.join(advice)}"
        )
    inputs = model.exported.example_inputs[0]
    made = recording.record(edge, inputs, [call for group in needed for call in group])
    return model, needed, served, made


def _package(folder: Path) -> str:
    words = re.findall("[a-z0-9]+", folder.name.lower())
    name = "_".join(words) if words and words[0][0].isalpha() else "model"
    return names.cpp_namespace(name)


def _definer(call: calls.Call, runtime: Runtime) -> str:
    namespace = call.name.partition("::")[0]
    usual = "" if namespace in PYTORCH_NAMESPACES else "executorch.exir"
    return runtime.definers.get(call.name, usual)


def _add_definer(planned: ModelPlan, name: str) -> None:
    """Copy a module that only the current folder has, so that the project finds it."""
    root = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None)
    if not root or "site-packages" in Path(root).parts:
        return
    if Path(root).name == "__init__.py":
        planned.plan.notes.append(
            f"The project imports {name}: install it, or set PYTHONPATH."
        )
    else:
        planned.data[Path(root).name] = Path(root)


def _add_samples(
    planned: ModelPlan, blueprint: Blueprint, made: list[dict[str, Any]]
) -> None:
    if not made:  # It is in a branch that the example does not take.
        planned.plan.notes.append(
            f"The example inputs do not reach {blueprint.public}, so its samples are made up."
        )
        return

    def described(call: dict[str, Any]) -> str:
        return repr(archive.map_only(torch.Tensor, lambda t: (t.dtype, t.shape), call))

    def dtypes(call: dict[str, Any]) -> str:
        return repr([t.dtype for t in filter(torch.is_tensor, archive.leaves(call))])

    distinct = list({described(call): call for call in reversed(made)}.values())[::-1]
    kept = distinct[:_MAX_SAMPLES]
    for call in distinct[_MAX_SAMPLES:]:
        kept += [call] * (dtypes(call) not in map(dtypes, kept))
    name, stored = blueprint.file("reference"), io.BytesIO()
    torch.save(kept, stored)
    planned.data[name.removesuffix("y") + "t"] = stored.getvalue()
    text = planned.plan.files[name]
    (old,) = (n for n in ast.parse(text).body if getattr(n, "name", "") == "samples")
    lines = text.splitlines(keepends=True)
    lines[old.lineno - 1 : old.end_lineno] = [_SAMPLES]
    planned.plan.files[name] = "".join(lines).replace(
        "from typing import", "from pathlib import Path\nfrom typing import", 1
    )


def _add_model(
    planned: ModelPlan, model: recording.PlainModel, served: list[calls.Call]
) -> None:
    plan, package = planned.plan, planned.plan.blueprints[0].package
    stored = io.BytesIO()
    torch.export.save(model.exported, stored)
    planned.data[f"{package}/model.pt2"] = stored.getvalue()
    namespaces = {call.name.partition("::")[0] for call in served}
    if "llama" in namespaces:
        plan.notes.append(
            "The wheel has the LLM kernels only for Python, so the runner stage needs "
            "custom_ops of a runtime built from source."
        )
    if "quantized_decomposed" in namespaces:
        plan.files["CMakeLists.txt"] += (
            f"\nif(TARGET {package}_runner)\n"
            f"  target_link_libraries({package}_runner PRIVATE executorch::kernels_quantized)\n"
            "endif()\n"
        )
    allowed = [
        OperatorName.parse(c.name).in_python for c in served if calls.is_outside_core(c)
    ]
    modules = sorted(WHEEL_MODULES[name] for name in namespaces & WHEEL_MODULES.keys())
    export = f"{package}/export.py"
    plan.files |= formatted(
        {
            export: plan.files[export].replace(
                "edge_config()", f"edge_config({', '.join(allowed)})"
            ),
            f"{package}/model.py": Renderer(plan.blueprints, package).stored_model(
                model.ranges, modules
            ),
        }
    )

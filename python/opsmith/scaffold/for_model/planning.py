"""Add a model to the plan of a project: the model itself, ready kernels and samples."""

import ast
import io
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from opsmith._upstream import archive
from opsmith._upstream.operators import PYTORCH_NAMESPACES
from opsmith.model.loading import WHEEL_MODULES, Runtime
from opsmith.model.names import calls, remedies
from opsmith.model.places import name_of
from opsmith.project import names
from opsmith.project.contents import backup_name, read_if_any
from opsmith.project.entry import Entry
from opsmith.project.lock import content_digest, is_first_draft
from opsmith.rewrites.graphs import nodes
from opsmith.scaffold.files import formatted
from opsmith.scaffold.for_model.entries import entry_for
from opsmith.scaffold.for_model.studying import Group, Study
from opsmith.scaffold.render.rendering import Renderer
from opsmith.scaffold.schema.blueprint import Blueprint
from opsmith.scaffold.syncing import Plan

# As many as a check varies. A call with other dtypes is kept beyond that.
_MAX_SAMPLES = 8
_SAMPLES = '''def samples() -> list[dict[str, Any]]:
    """The calls that the model made, with their values."""
    return torch.load(Path(__file__).with_suffix(".pt"))
'''


def new_entries(
    study: Study, runtime: Runtime, present: Collection[str]
) -> list[Entry]:
    """Describe the operators that the model needs, and that are not ``present``."""
    return [
        _entry(group, runtime) for group in study.needed if group[0].name not in present
    ]


def add_model(plan: Plan, folder: Path, study: Study, present: Collection[str]) -> None:
    by_name = {str(blueprint.public): blueprint for blueprint in plan.blueprints}
    for group in study.needed:
        name = group[0].name
        if not (blueprint := by_name.get(name)):
            continue  # The project has it behind a wrapper.
        if name not in present:
            _add_kernel(plan, folder, blueprint, group, study.made[name])
        elif study.made[name] and (folder / _samples_file(blueprint)).is_file():
            plan.data[_samples_file(blueprint)] = _samples(study.made[name])
        if name in present:
            _ask_for_dtypes(plan, blueprint, group)
        _add_definer(plan, folder, blueprint.entry.defined_by)
    stored, exported = io.BytesIO(), study.model.exported
    torch.export.save(exported, stored)
    plan.data[f"{plan.package}/model.pt2"] = stored.getvalue()
    namespaces = {name_of(node).partition("::")[0] for node in nodes(exported)}
    modules = sorted(WHEEL_MODULES[name] for name in namespaces & WHEEL_MODULES.keys())
    for definer in study.definers:
        _add_definer(plan, folder, definer)
    name = f"{plan.package}/model.py"
    text = Renderer(plan.blueprints, plan.package).stored_model(
        study.model.ranges, modules + study.definers
    )
    plan.files.pop(name, None)
    _replace(plan, folder, name, formatted({name: text})[name].encode())
    plan.notes += study.notes


def _entry(group: Group, runtime: Runtime) -> Entry:
    ready = remedies.ready_for(group)
    return ready.entry if ready else entry_for(group, _definer(group[0], runtime))


def _definer(call: calls.Call, runtime: Runtime) -> str:
    namespace = call.name.partition("::")[0]
    usual = "" if namespace in PYTORCH_NAMESPACES else "executorch.exir"
    return runtime.definers.get(call.name, usual)


def _add_kernel(
    plan: Plan,
    folder: Path,
    blueprint: Blueprint,
    group: Group,
    made: list[dict[str, Any]],
) -> None:
    reference = blueprint.file("reference")
    if ready := remedies.ready_for(group):
        sources = ready.sources(names.cpp_namespace(blueprint.package))
        sources[reference] = ready.python
        plan.files |= {
            n: text for n, text in sources.items() if not (folder / n).exists()
        }
    else:
        plan.unwritten.append(blueprint.file("kernel"))
    if not made:  # It is in a branch that the example does not take.
        plan.notes.append(
            f"The example inputs do not reach {blueprint.public}, so its samples are made up."
        )
    elif text := plan.files.get(reference):
        plan.data[_samples_file(blueprint)] = _samples(made)
        body = ast.parse(text).body
        (old,) = (node for node in body if getattr(node, "name", "") == "samples")
        lines = text.splitlines(keepends=True)
        lines[old.lineno - 1 : old.end_lineno] = [_SAMPLES]
        plan.files[reference] = "".join(lines).replace(
            "from typing import", "from pathlib import Path\nfrom typing import", 1
        )


def _ask_for_dtypes(plan: Plan, blueprint: Blueprint, group: Group) -> None:
    choices = blueprint.typing.choices
    lacking = sorted(
        {
            f"{dtype} for {name}"
            for call in group
            for name, dtype in call.dtypes
            if name in choices and dtype not in choices[name].dtypes
        }
    )
    if lacking:
        plan.to_do.append(
            f"opsmith.toml: the model calls {blueprint.public} with {', '.join(lacking)}. "
            "Add that to its dtypes, and run `opsmith sync`."
        )


def _add_definer(plan: Plan, folder: Path, name: str) -> None:
    """Copy a module that only the current folder has, so that the project finds it."""
    root = getattr(sys.modules.get(name.partition(".")[0]), "__file__", None)
    if not root or "site-packages" in Path(root).parts or Path(root).name in plan.data:
        return
    if Path(root).name != "__init__.py":
        _replace(plan, folder, Path(root).name, Path(root).read_bytes())
    elif not Path(root).is_relative_to(folder):
        note = f"The project imports {name}: install it, or set PYTHONPATH."
        plan.notes += [note] * (note not in plan.notes)


def _replace(plan: Plan, folder: Path, name: str, content: bytes) -> None:
    """Write one of the author's files, and keep what it held."""
    old = read_if_any(folder / name)
    if old is not None and content_digest(old) == content_digest(content):
        return
    plan.data[name] = content
    plan.amended.pop(name, None)
    if old is not None and not is_first_draft(folder, name):
        plan.moves[name] = backup_name(folder, name)
        plan.notes.append(f"The earlier {name} is now {plan.moves[name]}.")


def _samples_file(blueprint: Blueprint) -> str:
    return blueprint.file("reference").removesuffix("y") + "t"


def _samples(made: list[dict[str, Any]]) -> bytes:
    def described(call: dict[str, Any]) -> str:
        return repr(archive.map_only(torch.Tensor, lambda t: (t.dtype, t.shape), call))

    def dtypes(call: dict[str, Any]) -> str:
        return repr([t.dtype for t in filter(torch.is_tensor, archive.leaves(call))])

    distinct = list({described(call): call for call in reversed(made)}.values())[::-1]
    kept, stored = distinct[:_MAX_SAMPLES], io.BytesIO()
    for call in distinct[_MAX_SAMPLES:]:
        kept += [call] * (dtypes(call) not in map(dtypes, kept))
    torch.save(kept, stored)
    return stored.getvalue()

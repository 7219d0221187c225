"""Work out what has to be written for a project's files to follow its description."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith.project import lock as locks
from opsmith.project import names
from opsmith.project.description import Project
from opsmith.project.lock import Lock, content_digest
from opsmith.scaffold.blueprint import Blueprint, blueprints
from opsmith.scaffold.entries import is_taken, with_free_name
from opsmith.scaffold.errors import Conflict, ScaffoldError
from opsmith.scaffold.files import BACKUP_FOLDER, as_written, read_if_any
from opsmith.scaffold.rendering import Renderer
from opsmith.scaffold.signature import Signature


@dataclass
class Plan:
    blueprints: list[Blueprint]
    #: The author's files that gain something. They are written first.
    amended: dict[str, bytes] = field(default_factory=dict)
    #: In the order of writing, so the lock comes last.
    files: dict[str, str] = field(default_factory=dict)
    #: Where a file goes first; None deletes it.
    moves: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)

    def back_up(self, folder: Path, doubtful: Iterable[str]) -> None:
        """Of files that may hold an edit, keep those that are to be replaced or removed."""
        for name in sorted(doubtful):
            if name in self.files.keys() | self.moves.keys():
                self.moves[name] = backup_name(folder, name)
                self.notes.append(f"The earlier {name} is now {self.moves[name]}.")


def plan_sync(project: Project, lock: Lock, *, overwrite: bool = False) -> Plan:
    """Plan from ``lock``, which says what was written before. Nothing is written here.

    :raises Conflict: A file that has to change holds an edit, and ``overwrite`` is off.
    """
    folder, package = project.folder, project.table["python"]["module"]
    plan = Plan(blueprints(project.entries, package))
    known = {operator.get("entry") for operator in lock.operators}
    for blueprint in plan.blueprints:
        if blueprint.entry.digest not in known:
            _require_free_name(blueprint)
            plan.notes += blueprint.notes

    renderer = Renderer(plan.blueprints, package)
    current = {name: _digest(folder / name) for name in renderer.drafts}
    untouched = {
        name
        for name, digest in current.items()
        if digest == lock.drafts.get(name)
        or (digest is None and not name.endswith("/model.py"))
    }
    rendering = renderer.render(untouched)
    drafts = {name: lock.drafts[name] for name in current if name in lock.drafts}
    for name, text in rendering.drafts.items():
        drafts[name] = written_digest(text)
        if drafts[name] != current[name]:
            plan.files[name] = text
    _plan_glue(plan, folder, lock, rendering.glue, overwrite)

    operators = [_record(blueprint) for blueprint in plan.blueprints]
    _plan_to_do(plan, lock, operators, renderer.drafts.keys() - untouched)
    for name in sorted(lock.drafts.keys() - current.keys()):
        digest = _digest(folder / name)
        if digest == lock.drafts[name] and name != "core/kernel.cpp":
            plan.moves[name] = None
        elif digest:
            listed = ", and take it out of CMakeLists.txt" * (name == "core/kernel.cpp")
            plan.to_do.append(
                f"{name}: no operator uses it now. Move what you need from it{listed}."
            )
    generated = {
        name: written_digest(text) for name, text in sorted(rendering.glue.items())
    }
    new_lock = Lock(generated, dict(sorted(drafts.items())), operators)
    if new_lock != project.lock:
        plan.files[locks.FILE_NAME] = str(new_lock)
    return plan


def backup_name(folder: Path, name: str) -> str:
    taken = [
        path.relative_to(folder).as_posix()
        for path in folder.glob(f"{BACKUP_FOLDER}/**/*")
    ]
    return names.unused(f"{BACKUP_FOLDER}/{name}.txt", taken)


def written_digest(rendered: str) -> str:
    return content_digest(as_written(rendered).encode())


def _digest(file: Path) -> str | None:
    content = read_if_any(file)
    return None if content is None else content_digest(content)


def _require_free_name(blueprint: Blueprint) -> None:
    if is_taken(blueprint.op):
        raise ScaffoldError(
            f"The name {blueprint.op} is taken by PyTorch or ExecuTorch. The nearest that "
            f"works is {with_free_name(blueprint.op)}."
        )


def _plan_glue(
    plan: Plan, folder: Path, lock: Lock, glue: dict[str, str], overwrite: bool
) -> None:
    conflicts = []
    for name in dict.fromkeys([*glue, *lock.generated]):
        found, before = _digest(folder / name), lock.generated.get(name)
        wanted = written_digest(glue[name]) if name in glue else None
        if found == wanted:
            continue
        is_edited = found not in (None, before)
        if is_edited and wanted == before and not overwrite:
            plan.notes.append(
                f"{name} is generated, and keeps your edit while it need not change."
            )
            continue
        if is_edited:
            conflicts.append(name)
            plan.moves[name] = backup_name(folder, name)
            plan.notes.append(f"Your version of {name} is now {plan.moves[name]}.")
        elif wanted is None:
            plan.moves[name] = None
        if name in glue:
            plan.files[name] = glue[name]
    if conflicts and not overwrite:
        raise Conflict(
            "Nothing was written, because these generated files have to change and hold "
            f"edits: {', '.join(conflicts)}. Move the edits into your own files, or pass "
            f"--overwrite, which keeps your versions in {BACKUP_FOLDER}/."
        )


def _record(blueprint: Blueprint) -> dict[str, Any]:
    """Note what `check` needs, and what the author's files have to agree with."""
    public, package, signature = (
        blueprint.public,
        blueprint.package,
        Signature(blueprint),
    )
    check: dict[str, Any] = {
        "operator": str(public),
        "lowers_to": str(public if blueprint.supplies else blueprint.kernel),
        "bound_as": str(blueprint.op.native),
        "twin": blueprint.supplies and str(blueprint.op),
        "gradient_of": blueprint.forward and str(blueprint.forward.public),
        "torch_only": blueprint.torch_only,
        "eager_only": blueprint.eager_only,
    }
    check = {key: value for key, value in check.items() if value}
    if not blueprint.is_flat:
        for role in ("reference", "samples"):
            check[role] = f"{package}.{blueprint.module(role)}:{role}"
        check["files"] = {
            role: blueprint.file(role) for role in ("kernel", "fake", "gradient")
        }
    if blueprint.gradient and blueprint.backward:
        check["gradients"] = [target.name for target in blueprint.backward.targets]
        check.setdefault("files", {})["gradient"] = blueprint.gradient.file("kernel")
    elif blueprint.op.mutated:
        check["gradients"] = False  # PyTorch cannot register one for it.
    return {
        "entry": blueprint.entry.digest,
        "core": blueprint.file("kernel"),
        "declarations": [
            " ".join(signature.declaration(function).split())
            for function in ("plan", "compute")
        ],
        "schema": f"{public.namespace}::{public.schema}",
        "dtypes": {
            name: list(c.dtypes) for name, c in blueprint.typing.choices.items()
        },
        "bounded": blueprint.bounded,
        "check": check,
    }


def _plan_to_do(
    plan: Plan, lock: Lock, operators: list[dict[str, Any]], edited: set[str]
) -> None:
    earlier = {operator.get("core"): operator for operator in lock.operators}
    package = plan.blueprints[0].package
    for blueprint, new in zip(plan.blueprints, operators, strict=True):
        if not (old := earlier.get(new["core"])):
            continue
        changed = {key for key in new if new[key] != old.get(key)}
        if "declarations" in changed and new["core"] in edited:
            declarations = "".join(f"\n    {line}" for line in new["declarations"])
            plan.to_do.append(f"{new['core']}: its functions are now{declarations}")
        roles = ("reference", "samples", *blueprint.flat_modules)
        python = [
            name for name in dict.fromkeys(map(blueprint.file, roles)) if name in edited
        ]
        if "schema" in changed:
            python += edited & {f"{package}/model.py"}
            wanted = f"follow the new schema, {new['schema']}"
        else:
            dtypes = (f"{n} is {' or '.join(d)}" for n, d in new["dtypes"].items())
            wanted = (
                f"follow the new dtypes, with a sample of each: {'; '.join(dtypes)}"
            )
        if python and changed & {"schema", "dtypes"}:
            plan.to_do.append(f"{', '.join(python)}: {wanted}")
        fake, kernel = blueprint.file("fake"), new["check"]["lowers_to"]
        if "bounded" in changed and blueprint.bounded and fake in edited:
            plan.to_do.append(
                f"{fake}: in the fake kernel, size {', '.join(blueprint.bounded)} with "
                "tracing.up_to(bound)."
            )
        if blueprint.is_flat and kernel != old.get("check", {}).get("lowers_to"):
            for name in edited & {
                blueprint.file(role) for role in blueprint.flat_modules
            }:
                plan.to_do.append(f"{name}: register it for {kernel}.")

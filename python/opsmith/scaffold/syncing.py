"""Work out what has to be written for a project's files to follow its description."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opsmith.project import lock as locks
from opsmith.project.contents import BACKUP_FOLDER, backup_name, read_if_any
from opsmith.project.description import Project
from opsmith.project.lock import Lock, content_digest
from opsmith.project.migrations.planning import Migration
from opsmith.scaffold.errors import Conflict, ScaffoldError
from opsmith.scaffold.files import as_written
from opsmith.scaffold.render.rendering import Renderer
from opsmith.scaffold.schema.blueprint import Blueprint, blueprints
from opsmith.scaffold.schema.entries import is_taken, with_free_name
from opsmith.scaffold.schema.signature import Signature


@dataclass
class Plan:
    package: str
    blueprints: list[Blueprint]
    #: The author's files that gain something. They are written first.
    amended: dict[str, bytes] = field(default_factory=dict)
    #: In the order of writing, so the lock comes last.
    files: dict[str, str] = field(default_factory=dict)
    #: What is written as it is, with no markers to take out.
    data: dict[str, bytes] = field(default_factory=dict)
    #: Where a file goes first; None deletes it.
    moves: dict[str, str | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)
    #: The kernels that a model needs, and that the author has yet to write.
    unwritten: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Files:
    """A project's files, as they are once it has been migrated."""

    folder: Path
    migration: Migration

    def origin(self, name: str) -> str:
        return self.migration.origins.get(name, name)

    def read(self, name: str) -> bytes | None:
        content = self.migration.rewritten.get(name)
        if content is None and name not in self.migration.retired:
            content = read_if_any(self.folder / self.origin(name))
        return content

    def digest(self, name: str) -> str | None:
        content = self.read(name)
        return None if content is None else content_digest(content)


def plan_sync(
    project: Project, migration: Migration | None = None, *, overwrite: bool = False
) -> Plan:
    """Plan from the lock, which says what was written before. Nothing is written here.

    :raises Conflict: A file that has to change holds an edit, and ``overwrite`` is off.
    """
    migration = migration or Migration(project.source, project.lock)
    files, lock = _Files(project.folder, migration), migration.lock
    package = project.table["python"]["module"]
    plan = Plan(
        package, blueprints(project.entries, package), notes=list(migration.notes)
    )
    known = {operator.get("entry") for operator in lock.operators}
    for blueprint in plan.blueprints:
        if blueprint.entry.digest not in known:
            _require_free_name(blueprint)
            plan.notes += blueprint.notes

    settings = project.recipe
    if "rewrites" in settings:  # None may take the place of the project's own kernel.
        own = (str(blueprint.public) for blueprint in plan.blueprints)
        settings["keep"] = sorted(
            {*settings.get("keep", ()), *(n for n in own if n.startswith("aten::"))}
        )
    renderer = Renderer(plan.blueprints, package, settings)
    current = {name: files.digest(name) for name in renderer.drafts}
    needed = {b.file(role) for b in plan.blueprints for role in ("kernel", "reference")}
    needed |= {f"{package}/__init__.py", "CMakeLists.txt"}
    # The author may delete the rest.
    needed |= set() if project.file.exists() else current.keys()
    untouched = {
        name
        for name, digest in current.items()
        if (digest == lock.drafts.get(name) if digest else name in needed)
    }
    rendering = renderer.render(untouched)
    drafts = {name: lock.drafts[name] for name in current if name in lock.drafts}
    for name, text in rendering.drafts.items():
        drafts[name] = written_digest(text)
        if drafts[name] != current[name]:
            plan.files[name] = text
    _plan_glue(plan, files, rendering.glue, overwrite)

    operators = [_record(blueprint) for blueprint in plan.blueprints]
    edited = {name for name in current.keys() - untouched if current[name]}
    _plan_to_do(plan, lock, operators, edited)
    _plan_lowering(plan, files, project, edited)
    for name in sorted(lock.drafts.keys() - {*current, f"{package}/model.py"}):
        if (digest := files.digest(name)) == lock.drafts[name]:
            plan.moves[name] = None
        elif digest:
            plan.to_do.append(
                f"{name}: no operator uses it now. Move what you need from it."
            )
    _plan_migration(plan, files)
    generated = {
        name: written_digest(text) for name, text in sorted(rendering.glue.items())
    }
    new_lock = Lock(
        generated, dict(sorted(drafts.items())), operators, recipe=project.recipe
    )
    if new_lock != project.lock:
        plan.files[locks.FILE_NAME] = str(new_lock)
    return plan


def written_digest(rendered: str) -> str:
    return content_digest(as_written(rendered).encode())


def _require_free_name(blueprint: Blueprint) -> None:
    if is_taken(blueprint.op):
        raise ScaffoldError(
            f"The name {blueprint.op} is taken by PyTorch or ExecuTorch. The nearest that "
            f"works is {with_free_name(blueprint.op)}."
        )


def _plan_glue(
    plan: Plan, files: _Files, glue: dict[str, str], overwrite: bool
) -> None:
    conflicts, locked = list(files.migration.conflicts), files.migration.lock.generated
    for name in dict.fromkeys([*glue, *locked]):
        found, before, origin = files.digest(name), locked.get(name), files.origin(name)
        wanted = written_digest(glue[name]) if name in glue else None
        is_edited = found not in (None, before, wanted)
        if origin != name and (files.folder / name).exists():
            raise Conflict(
                f"Nothing was written, because {name} is in the way of {origin}."
            )
        if found == wanted or (is_edited and wanted == before and not overwrite):
            if origin != name:
                plan.moves[origin] = name
            if is_edited:
                plan.notes.append(
                    f"{name} is generated, and keeps your edit while it need not change."
                )
            continue
        if is_edited:
            conflicts.append(origin)
        elif wanted is None or origin != name:
            plan.moves[origin] = None
        if name in glue:
            plan.files[name] = glue[name]
    for name in conflicts:
        plan.moves[name] = backup_name(files.folder, name)
        plan.notes.append(f"Your version of {name} is now {plan.moves[name]}.")
    if conflicts and not overwrite:
        raise Conflict(
            "Nothing was written, because these generated files have to change and hold "
            f"edits: {', '.join(conflicts)}. Move the edits into your own files, or pass "
            f"--overwrite, which keeps your versions in {BACKUP_FOLDER}/."
        )


def _plan_migration(plan: Plan, files: _Files) -> None:
    migration = files.migration
    plan.amended |= {
        n: text for n, text in migration.rewritten.items() if n not in plan.files
    }
    # What is written again needs no move, and so keeps its permissions.
    gone = migration.retired - {*plan.amended, *plan.files}
    for name in sorted(gone | migration.doubtful & migration.retired):
        plan.moves.setdefault(name, None)
    doubtful = [
        name for name in sorted(migration.doubtful) if plan.moves.get(name, "") is None
    ]
    plan.moves |= {name: backup_name(files.folder, name) for name in doubtful}
    if doubtful:
        plan.notes.append(
            f"{BACKUP_FOLDER}/ has the earlier versions of files that changed."
        )


def _plan_lowering(
    plan: Plan, files: _Files, project: Project, edited: set[str]
) -> None:
    """Say so when a lowering that the author wrote misses what [model] asks for."""
    name = f"{plan.package}/export.py"
    is_new = bool(files.migration.origins) or project.recipe != project.lock.recipe
    if is_new and name in edited and b"RECIPE" not in (files.read(name) or b""):
        plan.notes.append(
            f"{name} holds your own lowering, which [model] in opsmith.toml does not "
            "change. To follow that, and so get XNNPACK, use RECIPE as a new project does."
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
    for role in ("reference", "samples"):
        check[role] = f"{package}.{blueprint.module}:{role}"
    check["files"] = {
        role: blueprint.file(role) for role in ("kernel", "fake", "gradient")
    }
    if blueprint.gradient and blueprint.backward:
        check["gradients"] = [target.name for target in blueprint.backward.targets]
        check["files"]["gradient"] = blueprint.gradient.file("kernel")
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
    package = plan.package
    for blueprint, new in zip(plan.blueprints, operators, strict=True):
        if not (old := earlier.get(new["core"])):
            continue
        changed = {key for key in new if new[key] != old.get(key)}
        if "declarations" in changed and new["core"] in edited:
            declarations = "".join(f"\n    {line}" for line in new["declarations"])
            plan.to_do.append(f"{new['core']}: its functions are now{declarations}")
        python = [*edited & {blueprint.file("reference")}]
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
        fake = blueprint.file("fake")
        if "bounded" in changed and blueprint.bounded and fake in edited:
            plan.to_do.append(
                f"{fake}: in the fake kernel, size {', '.join(blueprint.bounded)} with "
                "tracing.up_to(bound)."
            )

"""Make a project, add to it, and keep its glue in line. Each writes all or nothing."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opsmith.build import BuildError
from opsmith.build.project import require_usable_path
from opsmith.project.contents import BACKUP_FOLDER
from opsmith.project.description import FILE_NAME, Project
from opsmith.project.entry import Entry
from opsmith.project.reading import description_file, parse_project, read_project
from opsmith.project.source import Source
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import (
    files_in,
    require_empty,
    turn_at,
    without_markers,
    write_new,
)
from opsmith.system.paths import cpp_dir
from opsmith.system.transaction import Content, commit

# The other modules import PyTorch, which copying the template does not need.
if TYPE_CHECKING:
    from opsmith.scaffold.schema.entries import Request
    from opsmith.scaffold.syncing import Plan

TEMPLATE_SCHEMA = "my_ops::scaled_add(Tensor x, Tensor y, float alpha) -> Tensor"

Place = str | os.PathLike[str]
Dtypes = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True)
class NewProject:
    """What :func:`new_project` wrote."""

    #: The project's folder.
    folder: Path
    #: The first operator's qualified name. It is empty if a model needs none.
    operator: str
    #: The project's Python package.
    package: str
    #: Each way in which the project departs from the schemas as they were given.
    notes: tuple[str, ...] = ()
    #: For each operator, the files with its kernel and its reference.
    operators: Mapping[str, tuple[str, str]] | None = None
    #: In a project for a model, the kernels that are not there yet.
    unwritten: tuple[str, ...] = ()


@dataclass(frozen=True)
class Changes:
    """What :func:`add_operator` or :func:`sync_project` did."""

    #: Paths in the project.
    written: tuple[str, ...]
    #: Paths in the project, of files that held no edit.
    removed: tuple[str, ...]
    #: Departures from the schemas, and what became of edited glue.
    notes: tuple[str, ...]
    #: What the author now has to change in their own files.
    to_do: tuple[str, ...]
    #: For each new operator, the files with its kernel and its reference.
    operators: Mapping[str, tuple[str, str]]
    #: The new kernels that a model needs, and that are not there yet.
    unwritten: tuple[str, ...] = ()


def new_project(
    folder: Place,
    schema: str | Sequence[str] | None = None,
    *,
    dtypes: Dtypes | None = None,
    scratch: bool = False,
    parallel: bool = False,
    bounded: Sequence[str] = (),
    gradient_of: str | None = None,
) -> NewProject:
    """Write a working operator project into ``folder``, which must be new or empty.

    :param schema: Such as ``"ns::op(Tensor x, float eps) -> Tensor"``, or a list of them.
        The default is the template's operator, ``my_ops::scaled_add``.
    :param dtypes: By a tensor's name: its dtypes, or the argument whose dtype it has.
    :param scratch: Give the cores scratch memory.
    :param parallel: Give the cores a loop on the framework's threads.
    :param bounded: The results whose size depends on values.
    :param gradient_of: The operator of which the last schema is the backward operator.
    :raises ScaffoldError: A schema or an option is unsupported, or the folder unusable.
    """
    folder = new_folder(folder)
    options = (dict(dtypes or {}), scratch, parallel, tuple(bounded), gradient_of)
    if schema is None and not any(options):
        # It is rendered already, and so needs no PyTorch.
        write_new(folder.resolve(), without_markers(files_in(cpp_dir("template"))))
        own = ("core/scaled_add.cpp", "my_ops/operators/scaled_add.py")
        files = {"my_ops::scaled_add": own}
        return NewProject(folder, "my_ops::scaled_add", "my_ops", (), files)

    from opsmith.scaffold.schema.entries import Request

    schemas = _schemas(TEMPLATE_SCHEMA if schema is None else schema)
    plan = plan_new(folder.resolve(), Request(schemas, *options))
    write_new(folder.resolve(), without_markers(plan.files))
    first = plan.blueprints[0]
    return NewProject(
        folder, str(first.public), first.package, tuple(plan.notes), own_files(plan)
    )


def add_operator(
    folder: Place,
    schema: str | Sequence[str],
    *,
    dtypes: Dtypes | None = None,
    scratch: bool = False,
    parallel: bool = False,
    bounded: Sequence[str] = (),
    gradient_of: str | None = None,
    overwrite: bool = False,
) -> Changes:
    """Append operators to a project, with the options of :func:`new_project`, and sync it."""
    description_file(folder)  # Refuse before PyTorch is imported.
    from opsmith.scaffold.schema.entries import Request, entries_for

    options = (dict(dtypes or {}), scratch, parallel, tuple(bounded), gradient_of)
    entries, notes = entries_for(Request(_schemas(schema), *options))
    return sync(folder, entries, notes, overwrite)


def sync_project(folder: Place = ".", *, overwrite: bool = False) -> Changes:
    """Bring a project's generated files in line with its ``opsmith.toml``.

    :param overwrite: Replace edited glue too, keeping it in ``opsmith-backup/``.
    :raises Conflict: A generated file that has to change holds an edit.
    :raises ScaffoldError: A schema or an option is unsupported.
    :raises DescriptionError: The description is missing or unusable.
    """
    return sync(folder, [], [], overwrite)


def new_folder(place: Place) -> Path:
    """Return the folder for a new project, unless it is unusable."""
    folder = Path(place).expanduser()
    require_empty(folder)
    try:
        require_usable_path(folder.resolve())
    except BuildError as error:
        raise ScaffoldError(str(error)) from None
    return folder


def plan_new(folder: Path, request: "Request") -> "Plan":
    from opsmith.scaffold.schema.entries import entries_for, package_for

    entries, notes = entries_for(request)
    plan = plan_entries(folder, entries, package_for(entries[0]))
    plan.notes[:0] = notes
    return plan


def plan_entries(
    folder: Path,
    entries: Sequence[Entry],
    package: str,
    settings: Mapping[str, Any] | None = None,
) -> "Plan":
    """:param settings: Keys of [model]."""
    from opsmith.project.settings import with_model_settings
    from opsmith.scaffold.render.rendering import Renderer
    from opsmith.scaffold.schema.entries import as_toml
    from opsmith.scaffold.syncing import plan_sync

    start = Source.from_bytes(Renderer((), package).description().encode())
    text = with_model_settings(start, settings or {}).text + as_toml(entries)
    plan = plan_sync(_parsed(text.encode(), folder / FILE_NAME))
    plan.files = {FILE_NAME: text} | plan.files
    return plan


def sync(
    place: Place,
    extra: list[Entry],
    notes: list[str],
    overwrite: bool,
    settings: Mapping[str, Any] | None = None,
    complete: Callable[["Plan"], None] = lambda _: None,
) -> Changes:
    """:param complete: Adds to the plan before it is carried out."""
    file = description_file(place)
    with turn_at(file.parent) as undone:
        plan = _plan(read_project(file), extra, overwrite, settings or {})
        complete(plan)
        files: dict[str, Content] = {
            **plan.amended,
            **plan.data,
            **without_markers(plan.files),
        }
        if files or plan.moves:
            commit(file.parent, files, plan.moves)
    own = list(own_files(plan).items())
    return Changes(
        (
            *(
                to
                for to in plan.moves.values()
                if to and not to.startswith(BACKUP_FOLDER)
            ),
            *files,
        ),
        tuple(name for name, target in plan.moves.items() if not target),
        (*undone, *notes, *plan.notes),
        tuple(plan.to_do),
        dict(own[len(own) - len(extra) :]),
        tuple(plan.unwritten),
    )


def require_generated(project: Project) -> None:
    if not project.is_generated:
        raise ScaffoldError(
            f"No operator in {project.file} has a schema, so there is no glue to write. "
            "`opsmith check` reads it as it is."
        )


def _plan(
    project: Project, extra: list[Entry], overwrite: bool, settings: Mapping[str, Any]
) -> "Plan":
    from opsmith.project.migrations.planning import plan_migration
    from opsmith.project.settings import with_model_settings
    from opsmith.scaffold.render.rendering import Renderer
    from opsmith.scaffold.schema.blueprint import blueprints
    from opsmith.scaffold.schema.entries import as_toml
    from opsmith.scaffold.syncing import plan_sync

    def render(entries: Sequence[Entry]) -> dict[str, str]:
        package = project.table["python"]["module"]
        rendering = Renderer(blueprints(entries, package), package).render()
        return without_markers(rendering.glue | rendering.drafts)

    migration = plan_migration(project, render)
    require_generated(_parsed(bytes(migration.description), project.file))
    source = with_model_settings(migration.description, settings)
    source = source.followed_by(as_toml(extra)) if extra else source
    plan = plan_sync(
        _parsed(bytes(source), project.file), migration, overwrite=overwrite
    )
    if source != project.source:
        plan.amended[project.file.name] = bytes(source)
    return plan


def _schemas(schema: str | Sequence[str]) -> list[str]:
    schemas = [schema] if isinstance(schema, str) else list(schema)
    if not schemas:
        raise ScaffoldError("Give at least one schema.")
    return schemas


def _parsed(data: bytes, file: Path) -> Project:
    try:
        return parse_project(data, file)
    except ValueError as error:
        raise ScaffoldError(f"{file} cannot take these operators: {error}") from None


def own_files(plan: "Plan") -> dict[str, tuple[str, str]]:
    return {
        str(b.public): (b.file("kernel"), b.file("reference")) for b in plan.blueprints
    }

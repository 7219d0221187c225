"""Make a project for a model, and take a newly exported one into a project."""

import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from opsmith.build import build_project
from opsmith.model.files import require_archive
from opsmith.project import names
from opsmith.project.description import DELEGATES, Project
from opsmith.project.reading import read_project
from opsmith.scaffold.errors import ScaffoldError
from opsmith.scaffold.files import without_markers, write_new
from opsmith.scaffold.writing import (
    Changes,
    NewProject,
    Place,
    new_folder,
    own_files,
    plan_entries,
    require_generated,
    sync,
)

if TYPE_CHECKING:
    from opsmith.model.loading import Runtime
    from opsmith.scaffold.for_model.studying import Study

OnStep = Callable[[str], None]


def new_project_for(
    folder: Place,
    model: Place,
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    delegate: str = DELEGATES[0],
    on_step: OnStep = lambda _: None,
) -> NewProject:
    """Write a project for a model, with an operator for each kernel that ExecuTorch lacks.

    The model is inspected first, and the project applies the ways out that this finds.

    :param model: A file from ``torch.export.save``.
    :param imports: Modules that define operators which it calls, or its inputs' classes.
    :param trust: Load the file even if that runs code which it holds.
    :param delegate: ``"xnnpack"`` or ``"none"``.
    :param on_step: Hears of each step as it begins.
    :raises ScaffoldError: The folder is unusable.
    :raises ModelError: The file is missing or damaged or could run code, or the model fails.
    """
    folder, file = new_folder(folder), Path(model).expanduser()
    require_archive(file)
    from opsmith.model.loading import Runtime
    from opsmith.model.recipe.lowering import Recipe
    from opsmith.scaffold.for_model import studying

    runtime, recipe = Runtime((), imports), Recipe(delegate)
    return write_project(
        folder, studying.study(file, runtime, trust, recipe, on_step), runtime
    )


def write_project(
    folder: Path, study: "Study", runtime: "Runtime", skip: tuple[str, ...] = ()
) -> NewProject:
    """:param skip: The variations that a check leaves out, for every operator."""
    from opsmith.scaffold.for_model import planning

    root = folder.resolve()
    entries = planning.new_entries(study, runtime, ())
    entries = [replace(entry, skip=skip or entry.skip) for entry in entries]
    plan = plan_entries(root, entries, names.package_after(root.name), study.settings)
    planning.add_model(plan, root, study, ())
    write_new(root, {**without_markers(plan.files), **plan.data})
    operators = own_files(plan)
    return NewProject(
        folder,
        next(iter(operators), ""),
        plan.package,
        tuple(plan.notes),
        operators,
        tuple(plan.unwritten),
    )


def sync_project_for(
    folder: Place,
    model: Place,
    imports: Iterable[str] = (),
    *,
    trust: bool = False,
    overwrite: bool = False,
    on_step: OnStep = lambda _: None,
) -> Changes:
    """Make a newly exported model a project's own, with the options of :func:`new_project_for`.

    Operators are added for the kernels that it lacks. None is removed, and no kernel changes.
    """
    project, file = read_project(folder), Path(model).expanduser()
    require_generated(project)
    require_archive(file)
    if project.is_outdated or not project.is_synced:
        command = shlex.join(["opsmith", "sync", str(project.file)])
        raise ScaffoldError(
            f"The generated files are out of date. Run `{command}` first."
        )
    from opsmith.model.loading import Runtime
    from opsmith.model.recipe.lowering import Recipe
    from opsmith.scaffold.for_model import planning, studying

    libraries = _built_libraries(project, on_step)
    named = filter(None, (entry.defined_by for entry in project.entries))
    # A ready kernel defines its operator itself if the package is not installed.
    definers = (name for name in named if find_spec(name.partition(".")[0]))
    own = [str(project.shared.module)] * bool(libraries)
    runtime = Runtime(libraries, dict.fromkeys([*imports, *definers, *own]))
    recipe = Recipe(**project.model_recipe)
    present = {
        str(n) for one in project.operators for n in (one.operator, one.lowers_to)
    }
    study = studying.study(file, runtime, trust, recipe, on_step, present)
    return sync(
        folder,
        planning.new_entries(study, runtime, present),
        [],
        overwrite,
        study.settings,
        lambda plan: planning.add_model(plan, project.folder, study, present),
    )


def _built_libraries(project: Project, on_step: OnStep) -> list[Path]:
    """Build the project's kernels, which then count as present, and define its operators."""
    sys.path.append(str(project.folder))
    sys.dont_write_bytecode = True
    if not project.operators:
        return []
    on_step("Building the project's kernels")
    shared = project.shared
    targets = shared.targets(with_runner=False)
    built = build_project(shared.cmake_folder, targets=targets, options=shared.options)
    return [built.path(target) for target in targets]

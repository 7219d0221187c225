"""Make one project for all the kernels that a model lacks."""

from collections.abc import Iterable
from pathlib import Path

from opsmith.gaps.files import require_archive
from opsmith.scaffold.files import without_markers, write_new
from opsmith.scaffold.writing import NewProject, Place, new_folder, own_files


def new_project_for(
    folder: Place, model: Place, imports: Iterable[str] = (), *, trust: bool = False
) -> NewProject:
    """Write a project with an operator for each kernel that ExecuTorch lacks for a model.

    The model is run once, on the example inputs that were saved with it.

    :param model: A file from ``torch.export.save``.
    :param imports: Modules that define operators which it calls, or its inputs' classes.
    :param trust: Load the file even if that runs code which it holds.
    :raises ScaffoldError: The folder is unusable, or the model needs no new kernel.
    :raises ModelError: The file is missing or damaged or could run code, or the model fails.
    """
    folder, file = new_folder(folder), Path(model).expanduser()
    require_archive(file)
    from opsmith.scaffold.for_model.planning import plan_for_model

    planned = plan_for_model(folder.resolve(), file, imports, trust)
    plan = planned.plan
    write_new(folder.resolve(), {**without_markers(plan.files), **planned.data})
    first = plan.blueprints[0]
    return NewProject(
        folder,
        str(first.public),
        first.package,
        tuple(plan.notes),
        own_files(plan),
        tuple(planned.unwritten),
    )

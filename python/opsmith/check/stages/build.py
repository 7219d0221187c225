"""The build stage: the libraries and the runner compile and link."""

import shlex
from pathlib import Path

from opsmith.build import BuildError, build_project
from opsmith.build.errors import UnusablePath
from opsmith.build.extension import build_extension
from opsmith.check.diagnoses.building import why_not_built
from opsmith.check.diagnoses.staleness import why_stale
from opsmith.check.faults import ENTRIES, Failed, define
from opsmith.check.products import Products
from opsmith.check.report import Finding
from opsmith.project.description import DescriptionError, Project, is_path

define(
    "not-synced", "description", "Run `opsmith sync`, which says what else to change."
)


def run(
    project: Project, folder: Path, *, with_runner: bool, timeout: float | None
) -> Products:
    """Build the project. ``folder`` is this check's own."""
    if not project.is_synced:
        cause = (
            f"The generated files were not made from {project.file.name} as it is now."
        )
        command = shlex.join(["opsmith", "sync", str(project.file)])
        fix = ENTRIES["not-synced"].fix
        raise Failed(Finding("not-synced", cause, fix, project.file.name, command))
    description = project.shared
    targets = description.targets(with_runner=with_runner)
    products = Products()
    try:
        built = None
        if description.setup:
            products.packages = str(folder / "packages")
            build_extension(
                project.folder / description.setup, folder / "packages", timeout
            )
        if targets:
            built = build_project(
                description.cmake_folder,
                targets=targets,
                options=description.options,
                timeout=timeout,
            )
            products.sources = sorted(map(str, built.compiled))
            products.folder = str(built.folder)

        def locate(name: str) -> str:
            if built and not is_path(name):
                return str(built.path(name))
            if not (description.folder / name).is_file():
                raise BuildError(
                    f"{description.file.name} names {name}, which does not exist."
                )
            library = description.folder / name
            if cause := why_stale(description, library):
                command, fix = (
                    shlex.join(["ls", "-l", str(library)]),
                    ENTRIES["stale-library"].fix,
                )
                raise Failed(
                    Finding("stale-library", cause, fix, project.file.name, command)
                )
            return str(library)

        products.torch = [locate(name) for name in description.torch]
        products.executorch = [locate(name) for name in description.executorch]
        if with_runner and description.runner:
            products.runner = locate(description.runner)
            if built and description.runner in built.files:
                linked = built.linked(description.runner)
                products.runner_libraries = list(map(str, linked))
    except UnusablePath as error:
        raise DescriptionError(str(error)) from None
    except BuildError as error:
        raise Failed(why_not_built(description, targets, str(error))) from None
    return products

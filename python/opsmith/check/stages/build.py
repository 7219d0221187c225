"""The build stage: the libraries and the runner compile and link."""

import functools
import shlex
import sys
from pathlib import Path

from opsmith.build import Build, BuildError, build_project
from opsmith.build.errors import BuildTimeout, UnusablePath
from opsmith.build.extension import build_extension
from opsmith.check.diagnoses.building import why_not_built
from opsmith.check.diagnoses.staleness import why_stale
from opsmith.check.faults import ENTRIES, Failed, define
from opsmith.check.products import Products
from opsmith.check.report import Finding
from opsmith.project.description import (
    Description,
    DescriptionError,
    Project,
    is_path,
)
from opsmith.system.paths import cpp_dir

_COVERAGE = "opsmith_coverage"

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
            built = _with_coverage_if_possible(description, targets, timeout)
            if _COVERAGE in built.files:
                products.coverage = str(built.path(_COVERAGE))
            own = (path for path in built.compiled if path.parent != _coverage_folder())
            products.sources = sorted(map(str, own))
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


def _with_coverage_if_possible(
    description: Description, targets: list[str], timeout: float | None
) -> Build:
    """A compiler may lack what coverage needs, and that is no fault of the project."""
    options: dict[str, str | bool] = dict(description.options)
    build = functools.partial(
        build_project, description.cmake_folder, options=options, timeout=timeout
    )
    if sys.platform == "linux" and f"{description.module}_torch" in targets:
        options["OPSMITH_PACKAGE"] = str(description.module)
        options["CMAKE_PROJECT_TOP_LEVEL_INCLUDES"] = str(
            _coverage_folder() / "target.cmake"
        )
        try:
            return build(targets=[*targets, _COVERAGE])
        except BuildTimeout:
            raise
        except BuildError:
            pass
    return build(targets=targets)


def _coverage_folder() -> Path:
    return cpp_dir("check") / "coverage"

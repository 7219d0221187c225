"""Render cpp/template, and sync cpp/kernels. `make template` runs this."""

import shutil
from pathlib import Path

from opsmith import cpp_dir
from opsmith.project.layout import GENERATED
from opsmith.scaffold import sync_project
from opsmith.scaffold.schema.entries import Request
from opsmith.scaffold.writing import TEMPLATE_SCHEMA, plan_new
from opsmith.system.transaction import write_files


def link_common(project: Path) -> None:
    """Link to files and not to folders, which a wheel would hold only once."""
    common = cpp_dir("common")
    for name in (file.relative_to(common) for file in common.glob("*/*")):
        link = project / GENERATED / name
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../../common/{name}")


if __name__ == "__main__":
    template, kernels = cpp_dir("template"), cpp_dir("kernels")
    files = plan_new(template / "new", Request([TEMPLATE_SCHEMA])).files
    shutil.rmtree(template)
    write_files(files, template)
    sync_project(kernels)
    for project in (template, kernels):
        link_common(project)

"""Bring cpp/template and cpp/kernels in line with their sources. `make template` runs this."""

import tempfile
from pathlib import Path

from opsmith import cpp_dir
from opsmith.scaffold import sync_project
from opsmith.scaffold.entries import Request
from opsmith.scaffold.writing import TEMPLATE_SCHEMA, plan_new
from opsmith.system.transaction import write_files


def link_common(project: Path) -> set[str]:
    """Link to files and not to folders, which a wheel would hold only once."""
    common = cpp_dir("common")
    names = {file.relative_to(common).as_posix() for file in common.glob("*/*")}
    for name in names:
        link = project / name
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(f"../../common/{name}")
    return names


if __name__ == "__main__":
    template, kernels = cpp_dir("template"), cpp_dir("kernels")
    with tempfile.TemporaryDirectory() as empty:
        files = plan_new(Path(empty), Request([TEMPLATE_SCHEMA])).files
    # CMakeLists.txt is its own source, and has the markers of listings.
    own = link_common(template) | {"CMakeLists.txt"}
    write_files({name: files[name] for name in files.keys() - own}, template)
    link_common(kernels)
    sync_project(kernels)

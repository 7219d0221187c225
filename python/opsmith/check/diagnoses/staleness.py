"""Whether a library that Opsmith did not build is older than its sources."""

import re
from pathlib import Path

from opsmith.check.faults import define
from opsmith.project.contents import sources_in
from opsmith.project.description import Description

# A checkout or a copy writes a library and its sources in any order.
_SAME_MOMENT_SECONDS = 2

define(
    "stale-library",
    "description",
    "Build it again, or name its CMake target under [build], and the check builds it.",
)


def why_stale(description: Description, library: Path) -> str | None:
    folder = description.folder
    if not library.is_file() or not library.resolve().is_relative_to(folder):
        return None
    # Unless it was stripped, a library has the name of each file that was compiled in.
    data, files = library.read_bytes(), list(sources_in(folder))
    sources = [
        file
        for file in files
        if file.suffix in (".c", ".cc", ".cpp", ".cxx", ".cu")
        if f"\0{file.name}\0".encode() in data
        if len([other for other in files if other.name == file.name]) == 1
    ]
    if (
        "kernel" in description.files
        and (folder / description.files["kernel"]).suffix != ".py"
    ):
        sources.append(folder / description.files["kernel"])
    for source in sources:  # It grows.
        text = source.read_text(errors="replace") if source.is_file() else ""
        for name in re.findall(r'#\s*include\s*"(.+)"', text):
            headers = {(parent / name).resolve() for parent in (source.parent, folder)}
            sources += [
                h
                for h in headers - set(sources)
                if h.is_relative_to(folder) and h.is_file()
            ]
        if (
            text
            and source.stat().st_mtime > library.stat().st_mtime + _SAME_MOMENT_SECONDS
        ):
            return (
                f"{library.name} is older than {source.relative_to(folder)}, so the check "
                "would be of code that you have changed since."
            )
    return None

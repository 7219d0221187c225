"""The files of a packed folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opsmith.model.ports import Signature
from opsmith.pack import cpp_call
from opsmith.pack.phone_calls import kotlin_call, swift_call
from opsmith.pack.rendering import Frame
from opsmith.pack.runtime import Runtime
from opsmith.project.contents import BACKUP_FOLDER, sources_in
from opsmith.project.description import Description
from opsmith.project.layout import GENERATED
from opsmith.scaffold.files import as_written, files_in, formatted
from opsmith.system.paths import cpp_dir
from opsmith.system.transaction import Content

# An application uses neither PyTorch nor the runner.
_LEFT_OUT = (
    *(f"{GENERATED}/{name}" for name in ("bindings/torch.cpp", "runner/")),
    *(f"{GENERATED}/support/{name}.h" for name in ("torch", "unboxing")),
    *("tests/", f"{BACKUP_FOLDER}/"),
)
_NOT_SOURCES = (".py", ".toml", ".so", ".dylib")


def model_frame(
    package: str,
    needs: dict[str, Any],
    settings: Mapping[str, str | bool] | None = None,
) -> Frame:
    """:param settings: The project's CMake variables, or ``None`` if there is no project."""
    signature = Signature.from_json(needs["signature"])
    facts = {
        "signature": signature,
        "kotlin": kotlin_call(signature),
        "swift": swift_call(signature),
    }
    runtime = Runtime.of(needs["operators"], needs["own_kernels"], needs["delegates"])
    has_kernels = settings is not None
    return Frame(package, runtime, has_kernels, "model.md", facts, settings or {})


def copied(origin: Path, to: str = "", *entries: str) -> dict[str, Content]:
    """Return our own sources under ``origin``, or under those of its ``entries``."""
    return {
        f"{to}{name}": as_written(text)
        for name, text in files_in(origin).items()
        if not entries or name.partition("/")[0] in entries
    }


def model_files(frame: Frame, kept: Path) -> dict[str, Content]:
    """Return the program, the example and the self-test."""
    example = formatted(
        {"example.cpp": frame.render("model_example.cpp", cpp=cpp_call)}
    )
    return {**self_test_files(kept), **example, "model.pte": kept / "model.pte"}


def self_test_files(kept: Path) -> dict[str, Content]:
    """Return the self-test with its stored call."""
    stored = (kept / "call.txt", *sorted(kept.glob("*.bin")))
    return copied(cpp_dir("pack") / "selftest", "selftest/") | {
        f"selftest/{f.name}": f for f in stored
    }


def kernel_sources(
    description: Description, compiled: Iterable[Path]
) -> dict[str, Content]:
    """Take every source, since some may be compiled only for another processor."""
    folder, files = description.cmake_folder, dict[str, Content]()
    others = (
        file
        for pattern in ("*.S", "*.inc", "*.in", "LICENSE*")
        for file in folder.glob(f"**/{pattern}")
    )
    sources = set(sources_in(folder))
    parents = {file.parent for file in sources}
    wanted = {*sources, *compiled, *(file for file in others if file.parent in parents)}
    # An earlier pack may lie inside the project.
    packs = [p for p in parents if (p / "selftest/call.txt").is_file()]
    for file in sorted(wanted):
        if file.is_relative_to(folder) and not any(map(file.is_relative_to, packs)):
            name = file.relative_to(folder)
            is_source = (
                file.suffix not in _NOT_SOURCES and "site-packages" not in name.parts
            )
            if is_source and not name.as_posix().startswith(_LEFT_OUT):
                files[f"kernels/{name.as_posix()}"] = file
    return files

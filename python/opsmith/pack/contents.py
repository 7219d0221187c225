"""The files of a packed folder."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opsmith.project.contents import BACKUP_FOLDER, sources_in
from opsmith.project.description import Description
from opsmith.project.layout import GENERATED
from opsmith.scaffold.files import as_written
from opsmith.system.paths import cpp_dir
from opsmith.system.transaction import Content

# An application uses neither PyTorch nor the runner.
_LEFT_OUT = (
    *(f"{GENERATED}/{name}" for name in ("bindings/torch.cpp", "runner/")),
    *(f"{GENERATED}/support/{name}.h" for name in ("torch", "unboxing")),
    *("tests/", f"{BACKUP_FOLDER}/"),
)
_NOT_SOURCES = (".py", ".toml", ".so", ".dylib")
_WITHOUT_KERNELS = {
    ", with the kernels that the runtime lacks for it": "",
    "The kernels' sources": "What finds ExecuTorch. The model has no kernel of its own",
    r"Nothing calls a kernel by name.*?\n\n": "",
}


def frame(
    package: str,
    settings: Mapping[str, str | bool],
    needs: dict[str, Any],
) -> dict[str, Content]:
    """Return what surrounds the kernels: the build, the example and the self-test."""
    root = cpp_dir("pack") / "frame"
    targets = ["executorch::kernels_optimized"]
    if any("quantized" in library for library in needs["operators"].values()):
        targets.append("executorch::kernels_quantized")
    targets += ["executorch::backend_xnnpack"] * (
        "XnnpackBackend" in needs["delegates"]
    )
    options = "".join(
        f'set({_bracketed(name)} {_bracketed(value)} CACHE STRING "")\n'
        for name, value in settings.items()
    )
    words = {
        "my_ops": package,
        "MY_OPS": package.upper(),
        "executorch::kernels_optimized": " ".join(targets),
        "## Test it": f"{_signature(needs)}\n## Test it",
        "add_subdirectory(kernels)": f"{options}add_subdirectory(kernels)",
    }
    files = {}
    for file in filter(Path.is_file, sorted(root.rglob("*"))):
        text = file.read_text(encoding="utf-8")
        for old, new in words.items():
            text = text.replace(old, new)
        files[file.relative_to(root).as_posix()] = text
    operators = "".join(f"{name}\n" for name in needs["operators"])
    return {**files, "operators.txt": operators}


def without_kernels(package: str, files: dict[str, Content]) -> dict[str, Content]:
    """Complete a frame for a model that has no kernel of its own."""

    def text(file: Path) -> str:
        return as_written(file.read_text(encoding="utf-8")).replace("my_ops", package)

    own, readme = cpp_dir("pack") / "no_kernels", str(files["README.md"])
    readme = readme.partition("## Android and iOS")[0] + text(own / "phones.md")
    for old, new in _WITHOUT_KERNELS.items():
        readme = re.sub(old, new, readme, flags=re.DOTALL)
    helpers = sorted((cpp_dir("common") / "cmake").glob("*.cmake"))
    return {
        **files,
        "README.md": readme,
        "kernels/CMakeLists.txt": text(own / "CMakeLists.txt"),
        **{f"kernels/cmake/{file.name}": text(file) for file in helpers},
    }


def _signature(needs: dict[str, Any]) -> str:
    """Tell the app team what to pass and what they get, as Markdown."""
    rows = "".join(
        f"| {role} {position} | `{value}` |\n"
        for role, values in (("Input", needs["inputs"]), ("Output", needs["outputs"]))
        for position, value in enumerate(values)
    )
    return (
        "## Inputs and outputs\n\nA size such as `0..64` may be anything in that range.\n\n"
        f"| `forward` | Type and shape |\n|---|---|\n{rows}"
    )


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


def _bracketed(value: str | bool) -> str:
    """Quote for CMake, which expands nothing between brackets."""
    text = ("ON" if value else "OFF") if isinstance(value, bool) else value
    marks = "=" * (text.count("=") + 1)
    return f"[{marks}[{text}]{marks}]"

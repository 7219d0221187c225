"""Importing this package registers ``torch.ops.my_ops.scaled_add``."""

import importlib
import sys
from pathlib import Path

import torch


def library_path(target: str) -> Path:
    """Find a built library: in the package once installed, else in build/."""
    package = Path(__file__).resolve().parent
    file = f"lib{target}.{'dylib' if sys.platform == 'darwin' else 'so'}"
    for folder in (package, package.parent / "build"):
        if (folder / file).is_file():
            return folder / file
    raise ImportError(
        f"{file} is not built. Run `pip install .`, or "
        "`cmake -B build && cmake --build build`, in the project's folder."
    )


def load_executorch_kernels() -> None:
    """Register the kernels with this process's ExecuTorch runtime."""
    from executorch.runtime import Runtime

    if "my_ops::scaled_add.out" not in Runtime.get().operator_registry.operator_names:
        torch.ops.load_library(library_path("my_ops_executorch"))


# A second copy of the library would end the process.
if not hasattr(torch.ops.my_ops, "scaled_add"):
    torch.ops.load_library(library_path("my_ops_torch"))
for module in (".fake", ".gradient"):
    importlib.import_module(module, __name__)

scaled_add = torch.ops.my_ops.scaled_add.default

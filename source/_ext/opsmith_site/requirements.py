"""What a tutorial may need beyond Python, make and a C++ compiler."""

import functools
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from opsmith.build import ToolchainError
from opsmith.build.arm import fetch_arm_executorch

_WEIGHTS = "model.safetensors"
_EXTRAS = {"transformers": "'.[llm]'", "torch-mlir": "'.[mlir]'"}


@dataclass(frozen=True)
class Requirement:
    #: A noun phrase: "the CUDA compiler".
    what: str
    #: A sentence that says how to get it.
    remedy: str
    #: Returns its version, or ``None`` where it is missing.
    version: Callable[[], str | None]
    #: Whether a strict build may do without it.
    excusable: bool = False
    #: What to give ``pip install``, in a clone.
    package: str = ""


def requirement(name: str) -> Requirement:
    """Look up a name from a tutorial's ``requires`` or ``optional`` list."""
    kind, _, subject = name.partition(":")
    if kind == "model" and subject:
        return Requirement(
            f"the model {subject}",
            "Connect to huggingface.co once, so that it can be downloaded.",
            functools.partial(_model_revision, subject),
            package=_EXTRAS["transformers"],
        )
    if kind == "package" and subject:
        package = _EXTRAS.get(subject, subject)
        return Requirement(
            f"the Python package {subject}",
            f"Install it with: pip install {package}",
            functools.partial(package_version, subject),
            package=package,
        )
    if kind == "program" and subject:
        return Requirement(
            f"the program {subject}",
            "Install it and put it on PATH.",
            functools.partial(_answer, subject, "--version"),
        )
    if name in _NAMED:
        return _NAMED[name]
    raise ValueError(
        f"unknown requirement {name!r}; use model:NAME, package:NAME, program:NAME "
        f"or one of {', '.join(_NAMED)}"
    )


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.cache
def _answer(program: str, *words: str) -> str | None:
    if not shutil.which(program):
        return None
    result = subprocess.run(
        [program, *words], capture_output=True, text=True, timeout=60
    )
    return result.stdout.strip() if result.returncode == 0 else None


@functools.cache
def _model_revision(name: str) -> str | None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache comes first, so that a build with nothing to do needs no network.
    weights = try_to_load_from_cache(name, _WEIGHTS)
    if not isinstance(weights, str):
        print(f"Fetching the model {name}, which can take minutes.", flush=True)
        try:
            weights = hf_hub_download(name, _WEIGHTS)
        except Exception:  # The client raises many kinds for "cannot have it".
            return None
    return Path(weights).parent.name


@functools.cache
def _arm_wheel_name() -> str | None:
    try:
        return fetch_arm_executorch().parent.name
    except ToolchainError:
        return None


def _cortex_m_versions() -> str | None:
    compiler = "arm-none-eabi-g++"
    library = _answer(compiler, "-print-file-name=libstdc++.a") or ""
    found = [_answer(each, "--version") for each in (compiler, "qemu-system-arm")]
    return str(found) if all(found) and Path(library).is_absolute() else None


def _vulkan_versions() -> str | None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    header = ("-E", "-x", "c++", "-include", "vulkan/vulkan_core.h", os.devnull)
    shader_compiler = _answer("glslc", "--version")
    summary = _answer("vulkaninfo", "--summary") or ""  # It fails without a device.
    found = re.findall(r"VK_LAYER_KHRONOS_validation.*|driverVersion.*", summary)
    has_layers = any(line.startswith("VK_LAYER") for line in found)
    if shader_compiler and has_layers and _answer(*compiler, *header):
        return "\n".join([shader_compiler, *found])
    return None


_NAMED = {
    "arm-wheel": Requirement(
        "ExecuTorch's wheel for aarch64 Linux",
        "Let pip reach its package index once, so that it can be downloaded.",
        _arm_wheel_name,
    ),
    "cortex-m": Requirement(
        "a compiler and an emulator for a Cortex-M",
        "On Debian, install gcc-arm-none-eabi, libstdc++-arm-none-eabi-newlib and "
        "qemu-system-arm.",
        _cortex_m_versions,
    ),
    "vulkan": Requirement(
        "a Vulkan driver, with the headers, validation layers and shader compiler",
        "On Debian, install mesa-vulkan-drivers, libvulkan-dev, "
        "vulkan-validationlayers, vulkan-tools and glslc. No GPU is needed.",
        _vulkan_versions,
    ),
    "gpu": Requirement(
        "an NVIDIA GPU",
        "Run on a machine that has one, with a CUDA build of PyTorch.",
        functools.partial(
            _answer, "nvidia-smi", "--query-gpu=name", "--format=csv,noheader"
        ),
        excusable=True,
    ),
}

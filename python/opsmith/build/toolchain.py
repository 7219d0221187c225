"""Find the compiler, CMake, Ninja and the wheels, without importing PyTorch."""

import importlib.metadata
import os
import platform
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from opsmith.build.errors import ToolchainError

_WHEELS = ("torch", "executorch")
_FLAG_VARIABLES = ("CXXFLAGS", "CFLAGS", "LDFLAGS", "CMAKE_PREFIX_PATH")


@dataclass(frozen=True)
class Toolchain:
    """Everything besides its sources that decides what a build produces."""

    #: The compiler command: a program, then any words that followed it in ``$CXX``.
    compiler: tuple[str, ...]
    #: The CMake executable.
    cmake: Path
    #: The Ninja executable.
    ninja: Path
    #: The package folders of torch and executorch, where installed.
    wheels: dict[str, Path]
    #: Each tool's version, by name.
    versions: dict[str, str]
    #: The environment variables that CMake reads flags from, where set.
    flags: dict[str, str]

    def identity(self) -> dict[str, str]:
        """Return values that differ whenever this toolchain's output may."""
        compiler = Path(self.compiler[0]).stat()
        places = {f"{name} folder": str(path) for name, path in self.wheels.items()}
        return {
            "CXX": shlex.join(self.compiler),
            **self.versions,
            # A wrapper may change what it passes on, and still give the same version.
            "compiler file": f"{compiler.st_size} {compiler.st_mtime_ns}",
            **self.flags,
        } | places


def find_toolchain() -> Toolchain:
    """Locate the tools, or raise :class:`ToolchainError` saying what to install."""
    compiler = _find_compiler()
    cmake, ninja = find_pip_program("cmake"), find_pip_program("ninja")
    versions = {
        "Python": platform.python_version(),
        "C++ compiler": _version_line(*compiler),
        "CMake": _version_line(str(cmake)).split()[-1],
        "Ninja": _version_line(str(ninja)),
    }
    wheels = {}
    for name in _WHEELS:
        try:
            wheel = importlib.metadata.distribution(name)
        except importlib.metadata.PackageNotFoundError:
            continue  # A project that needs it says so when it is configured.
        wheels[name] = Path(str(wheel.locate_file(name)))
        versions[name] = wheel.version
    flags = {name: os.environ[name] for name in _FLAG_VARIABLES if os.environ.get(name)}
    return Toolchain(compiler, cmake, ninja, wheels, versions, flags)


def _find_compiler() -> tuple[str, ...]:
    if chosen := os.environ.get("CXX", "").strip():
        program, *words = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if found := shutil.which(program):
            return (str(Path(found).absolute()), *words)
        raise ToolchainError(
            f"CXX is {chosen!r}, which is not a program: unset it, or install that "
            "C++ compiler."
        )
    for name in ("c++", "g++", "clang++"):
        if found := shutil.which(name):
            return (found,)
    raise ToolchainError(
        "No C++ compiler was found: install g++ or clang++ (`apt install g++` on "
        "Debian and Ubuntu, `xcode-select --install` on macOS)."
    )


def find_pip_program(name: str) -> Path:
    """Prefer pip's copy, which is recent even where the system's is not."""
    try:
        wheel = importlib.metadata.distribution(name)
        native = Path(
            str(wheel.locate_file(f"{name.replace('-', '_')}/data/bin/{name}"))
        )
        if native.is_file():
            return native
        for file in wheel.files or ():
            if file.name == name:
                return Path(file.locate()).resolve()
    except importlib.metadata.PackageNotFoundError:
        pass
    if found := shutil.which(name):
        return Path(found)
    raise ToolchainError(f"{name} was not found: install it with `pip install {name}`.")


def _version_line(*command: str) -> str:
    try:
        result = subprocess.run(
            [*command, "--version"], capture_output=True, text=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolchainError(f"{command[0]} does not run: {error}") from None
    if result.returncode or not result.stdout.strip():
        raise ToolchainError(
            f"`{shlex.join(command)} --version` failed; reinstall it. {result.stderr}"
        )
    return result.stdout.strip().splitlines()[0]

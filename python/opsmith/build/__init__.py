"""Build a CMake project against the installed wheels, and load what it makes."""

from opsmith.build.errors import BuildError, LoadError, RestartRequired, ToolchainError
from opsmith.build.loading import load_library
from opsmith.build.project import Build, build_project
from opsmith.build.toolchain import Toolchain, find_toolchain

__all__ = [
    "Build",
    "BuildError",
    "LoadError",
    "RestartRequired",
    "Toolchain",
    "ToolchainError",
    "build_project",
    "find_toolchain",
    "load_library",
]

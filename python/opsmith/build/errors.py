"""What can go wrong between a source file and a loaded library."""

from opsmith.errors import OpsmithError


class ToolchainError(OpsmithError):
    """The compiler, CMake, Ninja or a wheel is missing or unusable."""


class BuildError(OpsmithError):
    """A project did not configure, compile or link; the message holds the output."""


class LoadError(OpsmithError):
    """A library cannot be loaded into this process."""


class RestartRequired(LoadError):
    """This process holds another version of the library, which it cannot unload."""

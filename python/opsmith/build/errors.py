"""What can go wrong between a source file and a loaded library."""

from opsmith.errors import OpsmithError


class ToolchainError(OpsmithError):
    """The compiler, CMake, Ninja or a wheel is missing or unusable."""


class BuildError(OpsmithError):
    """A project did not configure, compile or link; the message holds the output."""


class NoSuchTarget(BuildError):
    """A project lacks the target that was asked for."""


class UnusablePath(BuildError):
    """A project's path has a character that means something to CMake."""


class LoadError(OpsmithError):
    """A library cannot be loaded into this process."""

    #: What a trial load printed, if one was made.
    output = ""


class LoaderRefused(LoadError):
    """The system's loader turned the library down, as for a missing symbol."""


class RestartRequired(LoadError):
    """This process holds another version of the library, which it cannot unload."""


class BuildTimeout(BuildError):
    """A step of the build took longer than it was allowed."""

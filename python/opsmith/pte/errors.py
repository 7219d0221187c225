"""What can go wrong with a program."""

from opsmith.errors import OpsmithError


class ProgramError(OpsmithError):
    """The file is not a whole ExecuTorch program."""


class InputError(OpsmithError):
    """An input's dtype, shape or layout is not one that the program was exported for."""


class RunError(OpsmithError):
    """The runtime could not load or run a method. The message holds its log."""

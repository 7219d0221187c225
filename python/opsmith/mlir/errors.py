"""What can go wrong between a model and its compiled result."""

from opsmith.errors import OpsmithError


class CompileError(OpsmithError):
    """A model cannot be compiled. The message ends with MLIR's diagnostic, if any."""


class CallError(OpsmithError):
    """A compiled model refused its inputs, or one of its checks failed as it ran."""

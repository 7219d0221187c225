"""The root of Opsmith's exceptions."""


class OpsmithError(RuntimeError):
    """A failure whose message names the cause and can be shown as it is."""

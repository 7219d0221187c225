"""What can be wrong with an operator's entry."""

from opsmith.errors import OpsmithError


class RegistryError(OpsmithError):
    """An operator is registered twice, or its entry claims what its shader cannot do."""

"""Why a project was not written."""

from opsmith.errors import OpsmithError


class ScaffoldError(OpsmithError):
    """The schema is unsupported, or the folder is unusable. Nothing was written."""

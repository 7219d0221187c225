"""Importing this package registers its operators with PyTorch."""

from ._generated import tracing  # noqa: F401
from ._generated.library import *  # noqa: F403

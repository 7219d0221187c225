"""Read what a ``.pte`` file needs, and run it on inputs that it was made for."""

from opsmith.pte.errors import InputError, ProgramError, RunError
from opsmith.pte.needs import Inspection, inspect
from opsmith.pte.reading import Method, Value, describe
from opsmith.pte.running import LoadedMethod, load

__all__ = [
    "InputError",
    "Inspection",
    "LoadedMethod",
    "Method",
    "ProgramError",
    "RunError",
    "Value",
    "describe",
    "inspect",
    "load",
]

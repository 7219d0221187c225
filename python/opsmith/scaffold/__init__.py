"""Write an operator project from its schemas, and keep its glue in line with them."""

from opsmith.scaffold.errors import Conflict, ScaffoldError
from opsmith.scaffold.existing.describing import Described, describe_extension
from opsmith.scaffold.for_model.writing import new_project_for, sync_project_for
from opsmith.scaffold.writing import (
    Changes,
    NewProject,
    add_operator,
    new_project,
    sync_project,
)

__all__ = [
    "Changes",
    "Conflict",
    "Described",
    "NewProject",
    "ScaffoldError",
    "add_operator",
    "describe_extension",
    "new_project",
    "new_project_for",
    "sync_project",
    "sync_project_for",
]

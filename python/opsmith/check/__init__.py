"""Take an operator through every stage to a device, and say which one broke."""

from opsmith.check.checker import Checker, assert_passes, check
from opsmith.check.pipeline import DEEP_STAGES, STAGES
from opsmith.check.report import Finding, Report, Stage
from opsmith.project.description import DescriptionError

__all__ = [
    "DEEP_STAGES",
    "STAGES",
    "Checker",
    "DescriptionError",
    "Finding",
    "Report",
    "Stage",
    "assert_passes",
    "check",
]

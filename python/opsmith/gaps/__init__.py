"""Find what keeps a model or a program from running right in ExecuTorch."""

from opsmith.gaps.inspecting import find_gaps, inspect_model
from opsmith.model.files import ModelError, is_model
from opsmith.model.results import Delegation, Gap, Remedy, SignalToNoise, Verdict

__all__ = [
    "Delegation",
    "Gap",
    "ModelError",
    "Remedy",
    "SignalToNoise",
    "Verdict",
    "find_gaps",
    "inspect_model",
    "is_model",
]

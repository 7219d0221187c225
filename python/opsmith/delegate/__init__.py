"""A small Vulkan delegate whose knowledge of operators is all in one registry.

The partitioner is in :mod:`opsmith.delegate.partitioner`, which is slow to import.
"""

from opsmith._upstream.sizes import upper_bound
from opsmith.delegate.errors import RegistryError
from opsmith.delegate.features import Features, Prepack
from opsmith.delegate.layouts import Layout
from opsmith.delegate.operators import builtin_registry
from opsmith.delegate.placement import Placement
from opsmith.delegate.registry import Registry
from opsmith.delegate.report import Report
from opsmith.delegate.runtime import load_backend

__all__ = [
    "Features",
    "Layout",
    "Placement",
    "Prepack",
    "Registry",
    "RegistryError",
    "Report",
    "builtin_registry",
    "load_backend",
    "upper_bound",
]

"""Explain which kernel PyTorch's dispatcher picks, and watch it pick."""

from opsmith.dispatch.explaining import explain
from opsmith.dispatch.names import UnknownName
from opsmith.dispatch.rows import Entry, Step
from opsmith.dispatch.table import Table
from opsmith.dispatch.tracing import Trace, trace

__all__ = ["Entry", "Step", "Table", "Trace", "UnknownName", "explain", "trace"]

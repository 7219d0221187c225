"""Explain which kernel PyTorch's dispatcher picks, and watch it pick."""

from opsmith.dispatch.explaining import explain
from opsmith.dispatch.names import UnknownName
from opsmith.dispatch.table import Entry, Table
from opsmith.dispatch.tracing import Step, Trace, trace

__all__ = ["Entry", "Step", "Table", "Trace", "UnknownName", "explain", "trace"]

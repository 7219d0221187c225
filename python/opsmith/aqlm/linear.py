"""Stored pickles, as from ``torch.save(model)``, look for the layer's class here."""

from opsmith.aqlm.layer.linear import AQLMLinear

__all__ = ["AQLMLinear"]

"""Write a folder that an app team can build: the kernels, the program and a self-test."""

from opsmith.pack.model import PackedModel, pack_model
from opsmith.pack.packing import Packed, PackError, pack

__all__ = ["PackError", "Packed", "PackedModel", "pack", "pack_model"]

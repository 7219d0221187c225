"""Turn a dense language model into an AQLM checkpoint."""

from opsmith.aqlm.quantization.progress import Progress
from opsmith.aqlm.quantization.run import quantize

__all__ = ["Progress", "quantize"]

"""Whole models in the Hugging Face format: finding, reading and writing them.

transformers and its companions are imported only once a function needs them.
"""

from opsmith.aqlm.hub.errors import CheckpointError
from opsmith.aqlm.hub.locating import locate
from opsmith.aqlm.hub.models import load, load_dense
from opsmith.aqlm.hub.scheme import Scheme
from opsmith.aqlm.hub.tokenizer import load_tokenizer
from opsmith.aqlm.hub.writing import write_checkpoint

__all__ = [
    "CheckpointError",
    "Scheme",
    "load",
    "load_dense",
    "load_tokenizer",
    "locate",
    "write_checkpoint",
]

"""Write down a call before it is made, so that it outlives a crash.

A check does so a thousand times, and torch.save would take longer than the calls.
"""

import copyreg
import ctypes
import functools
import operator
import os
import pickle
import pkgutil
from pathlib import Path
from typing import Any

import torch

# An argument may be one, and PyTorch cannot pickle it.
copyreg.pickle(torch.memory_format, lambda value: (pkgutil.resolve_name, (str(value),)))


class _Memory:
    """It loads as a flat tensor, which all views of this storage share."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._storage, self._dtype = tensor.untyped_storage(), tensor.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        array = ctypes.c_char * self._storage.nbytes()
        data = pickle.PickleBuffer(array.from_address(self._storage.data_ptr()))
        return functools.partial(torch.frombuffer, dtype=self._dtype), (data,)


class _Pickler(pickle.Pickler):
    memories: dict[tuple[int, torch.dtype], _Memory]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or not _is_plain(value):
            return NotImplemented
        key = value.untyped_storage().data_ptr(), value.dtype
        memory = self.memories.setdefault(key, _Memory(value))
        place = tuple(value.shape), value.stride(), value.storage_offset()
        return operator.methodcaller("as_strided", *place), (memory,)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.requires_grad or tensor.is_conj() or tensor.is_quantized
    is_dense = tensor.layout == torch.strided and tensor.is_cpu
    return is_dense and tensor.numel() > 0 and not is_special


def save(file: str, data: object, suspect: object) -> None:
    """``pickle.load`` gives ``data``, and needs no Opsmith."""
    # Truncating the file would make ext4 wait for the disk.
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as stream:
        pickler = _Pickler(stream, protocol=5)
        pickler.memories = {}
        pickler.dump(data)
        pickler.dump(suspect)


def load_suspect(file: Path) -> Any:
    with file.open("rb") as stream:
        unpickler = pickle.Unpickler(stream)
        unpickler.load()
        return unpickler.load()

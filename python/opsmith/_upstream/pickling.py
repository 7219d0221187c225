"""What torch.save writes into a pickle, and what torch.load admits."""

import _compat_pickle
import io
import pickle
from typing import Any

import torch

#: Unlike the one in C, this unpickler can be made to check what it sets attributes on.
PythonUnpickler: Any = pickle._Unpickler


def tensor_globals() -> dict[str, Any]:
    """Return what ``weights_only`` admits, without the functions that packages added."""
    from torch import _weights_only_unpickler as unpickler

    added = unpickler._get_user_allowed_globals().items()
    return {n: each for n, each in added if isinstance(each, type)} | dict(
        unpickler._get_allowed_globals()
    )


def in_python_3(module: str, name: str) -> tuple[str, str]:
    """torch.save writes the names that Python 2 had."""
    usual = (_compat_pickle.IMPORT_MAPPING.get(module, module), name)
    return _compat_pickle.NAME_MAPPING.get((module, name), usual)


def is_torchscript(data: bytes) -> bool:
    stream = io.BytesIO(data)
    return bool(
        torch.serialization._is_zipfile(stream)
        and torch.serialization._is_torchscript_zip(torch._C.PyTorchFileReader(stream))
    )

"""Spare export and lowering the work that has no effect here, a third of their time or more.

None of this changes a result. Only Opsmith's own processes call it, never a user's.
"""

import functools
import sys
import typing
from typing import Any
from unittest import mock

import torch

_BACKENDS = ("CPU", "CUDA", "MPS", "Meta")
_KEY_LISTS = ("_AUTOGRAD_ALIAS_BACKEND_KEYS_TO_OVERRIDE", "_BACKEND_KEYS_TO_OVERRIDE")


@functools.cache
def hasten_export() -> None:
    # Each of thousands of registrations spells a Callable[...] anew. typing's are cached.
    torch._ops.Callable = typing.Callable  # type: ignore[attr-defined]
    _walk_the_dispatcher_once()
    _override_only_the_usual_backends()
    _share_histories()
    _name_callers_without_reading_them()


def _walk_the_dispatcher_once() -> None:
    """PyTorch walks the whole of it again for each namespace."""
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    materialize = getattr(utils, "_materialize_cpp_cia_ops", None)
    collect = getattr(utils, "_collect_all_valid_cia_ops", None)
    if not materialize or not collect:
        return

    def collect_at_once() -> Any:
        materialize()
        with mock.patch.object(utils, "_materialize_cpp_cia_ops", lambda: None):
            return collect()

    for module in (decomp_utils, exported_program):
        vars(module)["_collect_all_valid_cia_ops"] = collect_at_once


def _override_only_the_usual_backends() -> None:
    """Each trace registers every composite operator anew for XLA, HPU and the like."""
    from torch.export import exported_program

    for name in _KEY_LISTS:
        keys = getattr(exported_program, name, [])
        keys[:] = [key for key in keys if key.name.endswith(_BACKENDS)]


def _share_histories() -> None:
    """Each pass copies the record of where a node came from, which nothing changes."""
    from torch.fx.traceback import NodeSource

    NodeSource.__deepcopy__ = lambda self, _: self  # type: ignore[attr-defined]


def _name_callers_without_reading_them() -> None:
    """For a registration's file and line, PyTorch searches all modules for its source."""

    def caller(stacklevel: int) -> str:
        frame = sys._getframe(stacklevel)
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"

    torch._library.utils.get_source = caller

"""Spare export two fixed costs, which are a third of a small model's lowering.

Neither changes a result. Only Opsmith's own processes call this, never a user's.
"""

import functools
import typing
from typing import Any
from unittest import mock

import torch


@functools.cache
def hasten_export() -> None:
    from torch._export import utils
    from torch.export import decomp_utils, exported_program

    # Each of thousands of registrations spells a Callable[...] anew. typing's are cached.
    torch._ops.Callable = typing.Callable  # type: ignore[attr-defined]

    materialize = getattr(utils, "_materialize_cpp_cia_ops", None)
    collect = getattr(utils, "_collect_all_valid_cia_ops", None)
    if not materialize or not collect:
        return

    def collect_at_once() -> Any:
        """PyTorch walks the whole dispatcher again for each namespace."""
        materialize()
        with mock.patch.object(utils, "_materialize_cpp_cia_ops", lambda: None):
            return collect()

    for module in (decomp_utils, exported_program):
        vars(module)["_collect_all_valid_cia_ops"] = collect_at_once

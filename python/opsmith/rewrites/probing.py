"""Tell whether the installed ExecuTorch still has a fault that a rewrite avoids."""

import faulthandler
import functools
import importlib.metadata
import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import torch

Fault = Callable[[], tuple[Any, ...]]

#: The tests show each built-in rewrite's fault in this release, so none is probed in it.
SEEN_IN = "1.5.1"

_SECONDS = 120


def installed_release() -> str:
    return importlib.metadata.version("executorch").partition("+")[0]


@functools.cache
def shows(fault: Fault) -> bool:
    """Run the example. A kernel may abort or log, so a process of its own does that."""
    probe = multiprocessing.get_context("fork").Process(target=_run, args=(fault,))
    probe.start()
    probe.join(_SECONDS)
    probe.kill()
    return probe.exitcode != 0


class _Model(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def _run(fault: Fault) -> None:
    from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    torch.set_num_threads(1)  # A thread pool does not survive a fork.
    function, *tensors = fault()
    exported = torch.export.export(_Model(function), tuple(tensors))
    for delegates in ([], [xnnpack.XnnpackPartitioner()]):
        edge = to_edge_transform_and_lower(exported, partitioner=delegates)
        program = Runtime.get().load_program(edge.to_executorch().buffer)
        (result,) = program.load_method("forward").execute(tensors)
        torch.testing.assert_close(result, function(*tensors), rtol=1e-2, atol=1e-2)

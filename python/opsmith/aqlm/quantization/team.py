"""The processes that share one quantization: all of torch.distributed's, or this one."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from opsmith.errors import OpsmithError

Result = TypeVar("Result")

# The others wait while the leader downloads or writes a large model.
_PATIENCE = datetime.timedelta(hours=6)


class Team:
    """Every member must make the same calls in the same order."""

    def __init__(self) -> None:
        joined = dist.is_available() and dist.is_initialized()
        self.rank = dist.get_rank() if joined else 0
        self.size = dist.get_world_size() if joined else 1

    def sum_(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def agree(self, tensor: Tensor) -> Tensor:
        """Return the leader's tensor, since different CPUs round differently."""
        if self.size > 1:
            tensor = tensor.contiguous()
            dist.broadcast(tensor, src=0)
        return tensor

    def by_rows(self, rows: int, work: Callable[[slice], Tensor]) -> Tensor:
        """Divide ``rows`` among the members, and join their integer results."""
        if self.size == 1 or rows < self.size:
            return self.agree(work(slice(0, rows)))
        mine = slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)
        part = work(mine)
        whole = torch.zeros((rows, *part.shape[1:]), dtype=part.dtype)
        whole[mine] = part
        return self.sum_(whole)

    def lead(self, work: Callable[[], Result]) -> Result:
        """Run ``work`` on the leader alone. All get its result, or its refusal."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except OpsmithError as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0)
        if outcome[1]:
            raise outcome[1]
        result: Result = outcome[0]
        return result


@contextlib.contextmanager
def joining_torchrun() -> Iterator[None]:
    """Join the process group that ``torchrun`` set up, if it started this process."""
    if "RANK" not in os.environ or int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    dist.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        dist.destroy_process_group()

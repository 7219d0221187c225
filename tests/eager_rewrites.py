"""Run the rewrites on real tensors, which takes a thousandth of the time of exporting."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from opsmith.rewrites.registry import by_operator, rewrites_in


class Rewritten(TorchDispatchMode):
    """Each call within it that has a rewrite goes to that."""

    def __init__(self, families=None):
        super().__init__()
        self.table, self.used = by_operator(rewrites_in(families)), set()
        self.families, self.running = families, set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        for rewrite in self.table.get(operator, ()):
            if (operator, rewrite) not in self.running:
                self.running.add((operator, rewrite))
                try:
                    with self:
                        result = rewrite.result_of(operator, args, kwargs)
                finally:
                    self.running.remove((operator, rewrite))
                if result is not NotImplemented:
                    self.used.add(rewrite.name)
                    return tree_map_only(torch.Tensor, torch.Tensor.contiguous, result)
        with self:
            result = operator.decompose(*args, **kwargs)
        return operator(*args, **kwargs) if result is NotImplemented else result

"""Samples of OpInfo, PyTorch's own operator tests, as exported models."""

import random

import torch
from torch.testing._internal import common_utils
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Each list of samples would search the whole stack for a test of PyTorch's own.
common_utils.extract_test_fn = lambda: None

INFOS = {info.full_name: info for info in op_db}


class Call(torch.nn.Module):
    """One sample, whose tensors are the model's inputs."""

    def __init__(self, info, sample):
        super().__init__()
        self.info, self.values = (
            info,
            lambda: (sample.input, sample.args, sample.kwargs),
        )

    def forward(self, *tensors):
        given = iter(tensors)
        first, args, kwargs = tree_map_only(
            torch.Tensor, lambda _: next(given), self.values()
        )
        return tuple(tree_leaves(self.info.op(first, *args, **kwargs)))

    def tensors(self):
        leaves = filter(torch.is_tensor, tree_leaves(self.values()))
        return tuple(x.clone(memory_format=torch.contiguous_format) for x in leaves)


def drawn(name, dtype, seed):
    """Export one of an operator's samples. It raises if PyTorch cannot."""
    info, generator = INFOS[name], random.Random(f"{name} {dtype} {seed}")
    torch.manual_seed(seed)
    call = Call(info, generator.choice(list(info.sample_inputs("cpu", dtype))))
    exported = torch.export.export(call, call.tensors())
    exported.module()(*call.tensors())
    return exported

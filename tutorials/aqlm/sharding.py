"""
Shard a quantized layer with DTensor
====================================

A model that is too large for one process can be split among several. PyTorch's *DTensor*
is a tensor whose pieces live in different processes, and it knows how to split every
built-in operator. About yours it knows nothing.

You will teach it one rule, and run an :class:`~opsmith.aqlm.AQLMLinear` with half of its
codes in each of two processes.
"""

# sphinx_gallery_order = 5

# %%
# A layer, and two processes
# --------------------------
# The codes are packed as ``[tile, block of 32 rows, 16, 32]``, so cutting their second
# dimension cuts the matrix between two rows.

import torch

from opsmith.aqlm import AQLMLinear, dequantize

torch.manual_seed(0)
torch.set_num_threads(1)  # A thread pool would not survive the fork below.

tensors = (
    torch.randint(256, (192, 16, 2), dtype=torch.int32),
    torch.randn(2, 256, 1, 8),
    torch.rand(192, 1, 1, 1),
)
bias, x = torch.randn(192), torch.randn(3, 128)
layer = AQLMLinear.from_codes(*tensors, bias)
expected = x @ dequantize(*tensors).T + bias
layer.codes.shape

# %%
# Normally ``torchrun`` starts a script once for each process, or *rank*. To stay on one
# page, we fork twice and collect what each rank returns. A *mesh* names the ranks that
# share a tensor.

import os
import socket
import tempfile
from pathlib import Path

import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # The loopback.


def on_two_ranks(work):
    def main(rank, folder):
        store = dist.FileStore(str(folder / "store"), 2)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
        try:
            result = work(init_device_mesh("cpu", (2,)))
        except RuntimeError as error:
            result = str(error)
        torch.save(result, folder / f"{rank}.pt")
        dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as name:
        torch.multiprocessing.start_processes(
            main, (Path(name),), 2, start_method="fork"
        )
        return [torch.load(Path(name, f"{rank}.pt")) for rank in range(2)]


# %%
# Say where each tensor lives
# ---------------------------
# A *placement* is ``Shard(dimension)`` for a tensor that is cut, and ``Replicate()`` for
# one that every rank has whole. Scales and bias go with their rows. Any row may use any
# entry of a codebook, so those are replicated.

from torch.distributed.tensor import Replicate, Shard, distribute_tensor

PLACEMENTS = {
    "codes": Shard(1),
    "codebooks": Replicate(),
    "scales": Shard(0),
    "bias": Shard(0),
}


def sharded_call(mesh):
    for name, placement in PLACEMENTS.items():
        setattr(layer, name, distribute_tensor(getattr(layer, name), mesh, [placement]))
    out = layer(distribute_tensor(x, mesh, [Replicate()]))
    return layer.codes.to_local(), out.to_local(), out.full_tensor()


message, _ = on_two_ranks(sharded_call)
print(message.splitlines()[0])
assert "sharding strategy" in message

# %%
# Register the rule
# -----------------
# DTensor cannot see inside the kernel, so it does not know what becomes of those
# placements. A *sharding strategy* lists the ways in which the operator may run on local
# pieces: a placement for each output, then one for each argument, with ``None`` for what
# is not a tensor. Rows do not interact, so sharded rows give sharded outputs.

from torch.distributed.tensor.experimental import register_sharding


def with_the_rule(mesh):
    @register_sharding(torch.ops.opsmith.aqlm_linear.default)
    def strategies(x, codes, codebooks, scales, bias, in_features, format, precision):
        whole, rows = Replicate(), Shard(0)
        rest = [None, None, None]
        return [
            ([Shard(x.ndim - 1)], [whole, Shard(1), whole, rows, bias and rows, *rest]),
            ([whole], [whole, whole, whole, whole, bias and whole, *rest]),
        ]

    return sharded_call(mesh)


results = on_two_ranks(with_the_rule)
for rank, (codes, piece, gathered) in enumerate(results):
    print(f"rank {rank}: {codes.nbytes} bytes of codes, output {list(piece.shape)}")
    assert codes.nbytes == layer.codes.nbytes // 2
    torch.testing.assert_close(gathered, expected, rtol=1e-5, atol=1e-4)

# %%
# Each rank ran the unchanged C++ kernel on its half. Nothing was sent until
# ``full_tensor()`` gathered the outputs. Here is what each rank contributed.

import matplotlib.pyplot as plt

figure, axes = plt.subplots(figsize=(7.5, 2.8), layout="constrained")
axes.plot(expected[0], color="#8c959f", linewidth=1, label="dense reference")
for rank, (_, piece, _) in enumerate(results):
    places = torch.arange(piece.shape[1]) + rank * piece.shape[1]
    axes.plot(
        places, piece[0], ".", color=["#e08a00", "#2962c4"][rank], label=f"rank {rank}"
    )
axes.set(xlabel="row", ylabel="output")
figure.legend(loc="outside upper center", ncols=3)
plt.show()

# %%
# For your own operator
# ---------------------
# - Give it a fake kernel. DTensor uses that to find the shape of the whole result.
# - List a strategy only if the plain kernel is right on the pieces. Arguments that are
#   not tensors reach every rank unchanged, so cutting our *inputs* would not do: each
#   rank would be told the whole layer's ``in_features``.
# - Mind packed layouts. Codes are cut between blocks and scales between rows, so the
#   rows have to divide into whole blocks for each rank: here, a multiple of 64.
# - Always list the replicated strategy, which DTensor can fall back on.

"""The candidates of bench_aqlm.py. Each takes a thread count and returns a call."""

import functools
from collections.abc import Callable

import llama_cpp
import numba
import torch
from aqlm.inference_kernels.kernel_selector import get_forward_pass_kernel
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.extension.pybindings.portable_lib import _unsafe_reset_threadpool
from executorch.runtime import Runtime
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    PerGroup,
    quantize_,
)

from opsmith.aqlm import AQLMLinear

Candidate = Callable[[int], Callable[[], object]]
Layer = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def in_torch(function: Callable[..., object], *arguments: object) -> Candidate:
    """For whatever follows ``torch.set_num_threads``, which the caller sets."""
    return lambda threads: functools.partial(function, *arguments)


def opsmith(layer: Layer, x: torch.Tensor, precision: str = "exact") -> Candidate:
    return in_torch(AQLMLinear.from_codes(*layer, precision=precision), x)


def dense(weight: torch.Tensor, x: torch.Tensor) -> Candidate:
    return in_torch(torch.nn.functional.linear, x, weight)


def read_once(codes: torch.Tensor) -> Candidate:
    """The floor that memory sets: a sum over as many bytes as the codes have."""
    return in_torch(torch.sum, torch.ones(codes.nbytes // 4))


def aqlm_package(layer: Layer, x: torch.Tensor) -> Candidate:
    codes, codebooks, scales = layer
    if codebooks.shape[1] == 256:
        codes = codes.transpose(0, 1).contiguous()  # As its module does on first use.
    kernel = get_forward_pass_kernel(codebooks, False)
    call = functools.partial(kernel, x, codes, codebooks.float(), scales, None)

    def prepare(threads: int) -> Callable[[], object]:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        return call

    return prepare


def xnnpack(weight: torch.Tensor, x: torch.Tensor) -> Candidate:
    """8-bit activations and 4-bit weights in groups of 32, through ExecuTorch."""
    linear = torch.nn.Linear(*weight.T.shape, bias=False, device="meta")
    linear.weight = torch.nn.Parameter(weight, requires_grad=False)
    model = torch.nn.Sequential(linear)
    quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    edge = to_edge_transform_and_lower(
        torch.export.export(model, (x,)), partitioner=[XnnpackPartitioner()]
    )
    program = edge.to_executorch().buffer
    assert len(program) < weight.numel(), "the weights were not delegated as 4-bit"

    def prepare(threads: int) -> Callable[[], object]:
        _unsafe_reset_threadpool(threads)  # A method keeps the pool it was loaded with.
        method = Runtime.get().load_program(program).load_method("forward")
        return functools.partial(method.execute, [x])

    return prepare


def ggml(kind: str, weight: torch.Tensor, x: torch.Tensor) -> Candidate:
    """IQ2_XXS or Q2_K, from the library behind llama.cpp."""
    library = llama_cpp.library()
    sample = weight[:64]
    product = library.make_product(
        kind == "IQ2_XXS", sample.data_ptr(), len(sample), *weight.shape, x.data_ptr()
    )
    result = torch.tensor(library.run_product(product, 1)[: len(sample)])
    assert torch.cosine_similarity(result, sample @ x[0], dim=0) > 0.8
    return lambda threads: functools.partial(library.run_product, product, threads)

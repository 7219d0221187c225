"""Time one token through a 2x8 layer, beside dense float32 and the aqlm package."""

import statistics
import time
from collections.abc import Callable

import numba
import torch
from aqlm.inference_kernels.numba_kernel import numba_gemm_lut

from opsmith.aqlm import AQLMLinear, dequantize


def medians(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Give the calls turns, and return each one's median in milliseconds."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(20):
        for name, call in calls.items():
            call()  # Brings its weights back into the cache.
            for _ in range(5):
                start = time.perf_counter()
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def compare(inputs: int, outputs: int) -> None:
    codes = torch.randint(-128, 128, (outputs, inputs // 8, 2), dtype=torch.int8)
    codebooks, scales = torch.randn(2, 256, 1, 8), torch.rand(outputs, 1, 1, 1)
    layer = AQLMLinear.from_codes(codes, codebooks, scales)
    dense, theirs = (
        dequantize(codes, codebooks, scales),
        codes.transpose(0, 1).contiguous(),
    )
    x = torch.randn(1, inputs)
    times = medians(
        {
            "opsmith": lambda: layer(x),
            "dense": lambda: x @ dense.T,
            "aqlm": lambda: numba_gemm_lut(x, theirs, codebooks, scales, None),
        }
    )
    ours = times.pop("opsmith")
    ratios = ", ".join(f"{ms / ours:.2f}× {name}" for name, ms in times.items())
    print(f"{inputs} × {outputs}: {ours:.3f} ms, {ratios}")


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    numba.set_num_threads(1)
    for size in ((576, 1536), (2048, 8192), (4096, 11008)):
        compare(*size)

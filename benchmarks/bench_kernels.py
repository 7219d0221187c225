"""Time the ready kernels beside PyTorch's and torchvision's, on one thread.

Results are compared first. It needs torchvision, in the version for this torch.
"""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import results
import torch

from opsmith import cpp_dir
from opsmith.build import build_project

ROUNDS = 15
ROUND_SECONDS = 0.02

#: A label, the operator, its arguments and its keyword arguments.
Case = tuple[str, str, tuple[Any, ...], dict[str, Any]]


def boxes(count: int, extent: float, size: float) -> torch.Tensor:
    corners = extent * torch.rand(count, 2)
    return torch.cat([corners, corners + size * (0.2 + torch.rand(count, 2))], 1)


def regions(count: int, extent: float, size: float) -> torch.Tensor:
    return torch.nn.functional.pad(boxes(count, extent, size), (1, 0))


def pytorch_cases() -> Iterator[Case]:
    for label, shape in (
        ("a vocabulary's logits", (1, 128_256)),
        ("a detector's scores", (4_096,)),
        ("a token's experts", (2_048, 32)),
        ("rows of patches", (64, 196)),
    ):
        yield f"{label}, {list(shape)}", "sort", (torch.randn(shape), -1, True), {}
    yield "int64, [100000]", "sort", (torch.randperm(100_000), -1, False), {}

    messages, targets = torch.randn(20_000, 64), torch.randint(4_000, (20_000, 1))
    nodes, name = torch.zeros(4_000, 64), "scatter_reduce.two"
    index = targets.expand(-1, 64)
    for reduce in ("sum", "amax"):
        call = (nodes, 0, index.contiguous(), messages, reduce)
        yield f"{reduce} of [20000, 64]", name, call, {"include_self": False}
    yield "sum, with an expanded index", name, (nodes, 0, index, messages, "sum"), {}
    call = (
        torch.zeros(2_000),
        0,
        torch.randint(2_000, (100_000,)),
        torch.randn(100_000),
    )
    yield "mean of [100000]", name, (*call, "mean"), {}

    name = "searchsorted.Tensor"
    edges, rays = torch.randn(255).sort().values, torch.rand(1_024, 64).sort().values
    yield "100,000 in 255 bins", name, (edges, torch.randn(100_000)), {}
    yield "[1024, 128] in rows of 64", name, (rays, torch.rand(1_024, 128)), {}
    mixed = (torch.arange(4_096, dtype=torch.int32), torch.randint(4_096, (50_000,)))
    yield "50,000 int64 in 4096 int32", name, mixed, {}


def torchvision_cases() -> Iterator[Case]:
    for count, extent in ((1_000, 300), (5_000, 800)):
        call = (boxes(count, extent, 120), torch.rand(count), 0.5)
        yield f"{count} boxes", "nms", call, {}
    features = torch.randn(1, 256, 50, 68)
    for count, bins, samples in ((300, 7, 2), (100, 14, 2), (300, 7, -1)):
        pooled = (features, regions(count, 600, 220), 1 / 16, bins, bins, samples, True)
        how = f"{samples} samples" if samples > 0 else "adaptive"
        yield f"{count} regions, {bins} × {bins}, {how}", "roi_align", pooled, {}


def overload(namespace: str, name: str) -> Any:
    packet, _, own = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), own or "default")


def seconds(calls: list[Callable[[], object]]) -> list[list[float]]:
    """Return each one's time in each of the interleaved rounds."""
    rounds: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, times in zip(calls, rounds, strict=True):
            start, count = time.perf_counter(), 0
            while (taken := time.perf_counter() - start) < ROUND_SECONDS:
                call()
                count += 1
            times.append(taken / count)
    return rounds


def main() -> None:
    importlib.import_module("torchvision")
    build = build_project(cpp_dir("kernels"), targets=["ready_ops_torch"])
    build.load("ready_ops_torch")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    cases = [("aten", case) for case in pytorch_cases()]
    cases += [("torchvision", case) for case in torchvision_cases()]
    table = [["Call", "Theirs, ms", "Speed-up"]]
    for peer, (label, name, args, kwargs) in cases:
        calls = [
            partial(overload(space, name), *args, **kwargs)
            for space in ("ready_ops", peer)
        ]
        # An unstable sort's indices may differ among ties.
        found = [call()[0] if name == "sort" else call() for call in calls]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
        ours, theirs = seconds([*calls])
        table.append(
            [
                f"`{name.partition('.')[0]}`: {label}",
                results.Timed([1e3 * each for each in theirs]),
                results.ratio(theirs, ours),
            ]
        )
    results.save("kernels", table)


if __name__ == "__main__":
    if importlib.util.find_spec("torchvision"):
        main()
    else:
        print("Skipped the ready kernels: torchvision is not installed.")

"""Time each operator beside its reference, and find where a model's time goes."""

from opsmith.bench.results import (
    Benchmark,
    Comparison,
    ModelBenchmark,
    Part,
    Profile,
    Timing,
)
from opsmith.bench.running import bench, bench_model

__all__ = [
    "Benchmark",
    "Comparison",
    "ModelBenchmark",
    "Part",
    "Profile",
    "Timing",
    "bench",
    "bench_model",
]

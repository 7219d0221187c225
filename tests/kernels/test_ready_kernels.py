"""cpp/kernels, against PyTorch's own kernels and against torchvision's results."""

import importlib
import itertools

import pytest
import torch

import opsmith
from opsmith.build import build_project
from opsmith.check import STAGES
from opsmith.project.dtypes import DTYPES
from opsmith.project.reading import read_project
from opsmith.scaffold.syncing import plan_sync

KERNELS = opsmith.cpp_dir("kernels")
ALL = [getattr(torch, name) for name in DTYPES]

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:torch.searchsorted")]


@pytest.fixture(scope="module")
def ours():
    build_project(KERNELS, targets=["ready_ops_torch"]).load("ready_ops_torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(KERNELS)
        importlib.import_module("ready_ops")
    return torch.ops.ready_ops


def samples_of(name):
    """Yield the calls of PyTorch's own tests, in each dtype that both have."""
    from opinfo import INFOS

    for info in (info for info in INFOS.values() if info.name == name):
        for dtype in (d for d in ALL if d in info.supported_dtypes("cpu")):
            for sample in info.sample_inputs("cpu", dtype):
                yield (sample.input, *sample.args), sample.kwargs


def reference_of(name):
    return importlib.import_module(f"ready_ops.operators.{name}").reference


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_no_glue_is_edited_or_stale():
    project = read_project(KERNELS)
    plan = plan_sync(project)
    assert (plan.files, plan.moves, plan.notes) == ({}, {}, [])


@pytest.mark.clang_only
def test_they_pass_a_deep_check(checker, require):
    require("program:aarch64-linux-gnu-g++", "program:qemu-aarch64", "cortex-m")
    # For all of them, the longer search and 2^31 elements would take ten minutes.
    stages = [*STAGES, "sanitizers", "arm", "cortex-m"]
    report = checker.check(KERNELS, stage=stages)
    assert report.ok, report
    not_run = {stage.name for stage in report.stages if stage.status != "passed"}
    # Those are PyTorch's own.
    assert not_run & set(stages) == {"fake", "gradients", "compile"}


def test_sort_on_pytorchs_samples(ours):
    calls = list(samples_of("sort"))
    assert len(calls) > 200
    for args, kwargs in calls:
        options = dict(zip(("dim", "descending"), args[1:], strict=False)) | kwargs
        expected = tuple(torch.sort(args[0], **options | {"stable": True}))
        assert_same(ours.sort(*args, **kwargs), expected)


@pytest.mark.parametrize("dtype", [d for d in ALL if d.is_floating_point])
@pytest.mark.parametrize("repeats", [1, 40])
def test_sort_orders_nan_and_zeros_as_pytorch_does(ours, dtype, repeats):
    special = [0.0, -0.0, torch.nan, -torch.nan, torch.inf, -torch.inf, -1.5, 6e-8]
    x = torch.tensor(special * repeats, dtype=dtype)
    for descending in (False, True):
        expected = x.sort(stable=True, descending=descending)
        assert_same(ours.sort(x, 0, descending), tuple(expected))


def test_scatter_reduce_on_pytorchs_samples(ours):
    calls = list(samples_of("scatter_reduce"))
    assert len(calls) > 500
    for args, kwargs in calls:
        assert_same(
            ours.scatter_reduce(*args, **kwargs), torch.scatter_reduce(*args, **kwargs)
        )


def test_searchsorted_on_pytorchs_samples(ours):
    calls = list(samples_of("searchsorted"))
    assert len(calls) > 500
    for args, kwargs in calls:
        assert_same(
            ours.searchsorted(*args, **kwargs), torch.searchsorted(*args, **kwargs)
        )


def test_searchsorted_promotes_as_pytorch_does(ours):
    edges = torch.tensor(
        [0, 0.1, 1, 1, 2.5, 100, 101, 257, 2049, 2**24 + 1], dtype=torch.float64
    )
    for first, second, right in itertools.product(ALL, ALL, (False, True)):
        sequence, values = edges.to(first).sort().values, edges.to(second)
        if (first, second) != (torch.bool, torch.bool):
            for value in (values, *values, *values.tolist()):
                if (
                    first != torch.bool
                    or torch.is_tensor(value)
                    or second != torch.bool
                ):
                    assert_same(
                        ours.searchsorted(sequence, value, right=right),
                        torch.searchsorted(sequence, value, right=right),
                    )


def test_nms_and_its_reference_give_torchvisions_result(ours):
    boxes = torch.tensor(
        [[0, 0, 4, 4], [0, 0, 4, 2], [1, 0, 5, 4], [9, 9, 9, 9], [0, 0, 4, 4.0]]
    )
    scores = torch.tensor([0.7, 0.9, 0.8, 0.1, 0.7])
    for nms in (ours.nms, reference_of("nms")):
        # From torchvision 0.29.1. An overlap at the threshold does not suppress.
        assert nms(boxes, scores, 0.5).tolist() == [1, 2, 3]
        assert nms(boxes, scores, 0.7).tolist() == [1, 2, 0, 3]


@pytest.mark.parametrize(
    ("sampling_ratio", "aligned", "expected"),
    # From torchvision 0.29.1.
    [
        (2, False, [11.075, 11.0, 3.75, 6.875, 5.875, 4.375]),
        (2, True, [9.025, 8.975, 2.438, 5.531, 12.266, 12.422]),
        (-1, False, [10.413, 9.7, 2.973, 5.027, 3.25, 1.75]),
        (-1, True, [8.588, 9.812, 1.95, 6.737, 0.0, 0.0]),
    ],
)
def test_roi_align_and_its_reference_give_torchvisions_result(
    ours, sampling_ratio, aligned, expected
):
    image = (torch.arange(30.0) ** 2 % 17).view(1, 1, 5, 6)
    rois = torch.tensor([[0, 1, 0.6, 9, 7], [0, -5, 6, 7, 15], [0, 6, 3, 5, 3.5]])
    reference = reference_of("roi_align")
    for roi_align in (ours.roi_align, reference):
        found = roi_align(image, rois, 0.5, 1, 2, sampling_ratio, aligned)
        assert found.flatten().tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "shape", [(0, 3), (2, 1, 1), (3, 40, 40), (70, 33), (2, 5, 21)]
)
def test_factorizations_at_the_sizes_that_a_check_leaves_out(ours, shape):
    torch.manual_seed(0)
    a = torch.randn(shape, dtype=torch.float64)
    tall = a if shape[-2] >= shape[-1] else a.mT
    square = tall.mT @ tall
    lu, pivots = reference_of("lu")(square)
    for name, *arguments in (
        ("lu", a),
        ("qr", a, True),
        ("qr", a, False),
        ("singular_vectors", tall),
        ("solve_triangular", lu, square, pivots, False, True),
        ("solve_triangular", lu, square, None, True, False),
    ):
        if a.numel() or name in ("lu", "qr"):
            actual = getattr(ours, name)(*arguments)
            torch.testing.assert_close(actual, reference_of(name)(*arguments))


def test_a_long_mean_of_16_bits_keeps_growing(ours):
    source = torch.linspace(0, 2, 1000, dtype=torch.bfloat16)
    call = (
        torch.zeros(1, dtype=torch.bfloat16),
        0,
        torch.zeros(1000).long(),
        source,
        "mean",
    )
    assert ours.scatter_reduce(*call, include_self=False).item() == 1

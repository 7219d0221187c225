"""Right kernels pass, and wrong ones fail. bench_mutants.py tries many more."""

import re
import sys
import textwrap

import pytest
from helpers import run, write

from opsmith.check import Checker
from opsmith.check.variations.call import Kind
from opsmith.project.keys import SKIPPABLE
from opsmith.tutorial import edit

X = "[(torch.randn(7),), (torch.randn(4, 5),)]"
PAIR = "[(torch.randn(4, 5), torch.randn(4, 5))]"


def verdict(checker, folder, schema, kernel, reference, samples, settings=""):
    """Check an operator whose kernel is a Python expression."""
    names = ", ".join(
        word.split()[-1] for word in schema[1 : schema.index(") ->")].split(",")
    )
    write(
        folder / "opsmith.toml",
        f"""
        operator = "demo::op"
        budget = {{ calls = 300, elements = 200000 }}
        {settings}
        [python]
        module = "op"
        reference = "op:reference"
        samples = "op:samples"
        """,
    )
    write(
        folder / "op.py",
        textwrap.dedent(f"""
        import torch
        torch.library.define("demo::op", "{schema}")
        torch.library.impl("demo::op", "CPU", lambda {names}: {kernel})
        reference = lambda {names}: {reference}
        samples = lambda: {samples}
        """),
    )
    return checker.check(folder, until="values")


ONE = "(Tensor x) -> Tensor"
RIGHT = {
    "in double": (
        ONE,
        "(x.double() - x.double().mean()).to(x.dtype)",
        "x - x.mean()",
        X,
    ),
    "rows that cancel": (
        ONE,
        "x.flip(-1).sum(-1)",
        "x.sum(-1)",
        "[((x := torch.randn(4, 50)) - x.mean(-1, keepdim=True),)]",
    ),
    "last of a tie": (
        ONE,
        "x.shape[-1] - 1 - x.flip(-1).argmax(-1)",
        "x.topk(1)[1][..., 0]",
        X,
    ),
    "unstable sort": (
        ONE,
        "x.argsort(descending=True, stable=True).flip(-1)",
        "x.argsort(stable=True)",
        "[(torch.randperm(9),)]",
    ),
    "by a reciprocal": (
        ONE,
        "(x * (1 / 0.07)).round().long()",
        "(x / 0.07).round().long()",
        X,
    ),
    "better than the reference": (ONE, "x.log_softmax(-1)", "x.softmax(-1).log()", X),
    "halves by a reciprocal": (
        ONE,
        "(x.float() * (127 / x.float().abs().max())).nan_to_num(0).round().long()",
        "(x.float() / (x.float().abs().max() / 127)).nan_to_num(0).round().long()",
        X,
    ),
    "by way of values near 1": (
        ONE,
        "x * (1 - 2 / ((2 * x.float()).exp() + 1)).to(x.dtype)",
        "x * x.tanh() if x.is_floating_point() else x * x.tanh().to(x.dtype)",
        X,
    ),
    "skips what is masked": (
        "(Tensor x, Tensor mask) -> Tensor",
        "x.where(mask, 0).cumsum(-1)",
        "(x * mask.logical_and(mask.where(mask, mask))).cumsum(-1)",
        "[(torch.randn(4, 5), torch.randn(4, 5) > 0)]",
    ),
    "needs order": (
        "(Tensor x, Tensor y) -> Tensor",
        "(x[..., None, :] < y[..., None]).sum(-1)[..., : y.shape[-1]]",
        "torch.searchsorted(x.contiguous(), y.contiguous())",
        "[(torch.randn(6).sort()[0], torch.randn(4))]",
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes(checker, tmp_path, case):
    skip = 'skip = ["0-d", "strides"]' if case == "needs order" else 'skip = ["0-d"]'
    report = verdict(checker, tmp_path, *RIGHT[case], skip)
    assert report.ok, str(report)


WRONG = {
    "off by a thousandth": (
        ONE,
        "x - 1.01 * x.mean()",
        "x - x.mean()",
        X,
        "wrong-values",
    ),
    "at a jump": (
        ONE,
        "(x >= 1).float()",
        "(x > 1).float()",
        "[(torch.arange(3.0),)]",
        "wrong-values",
    ),
    "small beside large": (
        ONE,
        "x * (x.abs() > 1e-3)",
        "x.clone()",
        "[(torch.tensor([1e6, 1e-4, -3e5]),)]",
        "wrong-values",
    ),
    "first of a tie": (
        ONE,
        "x.shape[-1] - 1 - x.flip(-1).argmax(-1)",
        "x.argmax(-1)",
        X,
        "wrong-values",
    ),
    "only the elements are counted": (
        "(Tensor x, Tensor y) -> Tensor",
        "x + y.reshape(x.shape)",
        "x + y",
        PAIR,
        "shape-unchecked",
    ),
    "a list's order": (
        "(Tensor x, int[] dims) -> Tensor",
        "x.permute(sorted(dims)).clone()",
        "x.permute(dims).clone()",
        "[(torch.randn(4, 5), [0, 1])]",
        "wrong-values",
    ),
    "in place, on itself": (
        "(Tensor(a!) x, Tensor y) -> ()",
        "x.mul_(2).add_(y).shape and None or None",
        "x.copy_(2 * x + y).shape and None or None",
        PAIR,
        "wrong-values",
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_kernel_fails(checker, tmp_path, case):
    *operator, entry = WRONG[case]
    report = verdict(checker, tmp_path, *operator)
    assert report.failure and report.failure.finding.entry == entry, str(report)


def test_a_failure_is_shrunk_and_always_the_same_and_can_be_skipped(checker, tmp_path):
    operator = (ONE, "x.nan_to_num(0, torch.inf, -torch.inf)", "x.clone()", X)
    first, second = (
        verdict(checker, tmp_path, *operator).failure.finding for _ in range(2)
    )
    assert (first.cause, first.smallest) == (second.cause, "x=[nan]")
    report = verdict(checker, tmp_path, *operator, 'skip = ["nan"]')
    assert report.ok and "nan" in report.untried


def test_every_kind_of_variation_can_be_skipped():
    assert {kind.value for kind in Kind} - set(SKIPPABLE) == {"samples"}


@pytest.mark.slow
def test_a_small_leak_shows_while_older_garbage_is_freed(tmp_path, monkeypatch):
    # Without malloc's per-thread cache, all that is freed leaves the heap's count at once.
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
    monkeypatch.delenv("OPSMITH_FORK_SERVERS")  # No other test has a use for this one.
    run(sys.executable, "-m", "opsmith", "new", tmp_path / "leak")
    count = "const int64_t count = out.numel();"
    leak = "int* volatile lost = new int[9]; *lost = 0;"
    edit(tmp_path / "leak/core/scaled_add.cpp", count, count + leak)
    with Checker() as checker:
        report = checker.check(tmp_path / "leak", until="values")
    assert report.failure and report.failure.finding.entry == "memory-leak", str(report)


def test_a_sample_on_another_device_is_refused_by_name(checker, tmp_path):
    samples = "[(torch.ones(3),), (torch.ones(3, device='meta'),)]"
    finding = verdict(checker, tmp_path, ONE, "x + 1", "x + 1", samples).failure.finding
    assert "In sample 2, x is on the device meta" in finding.cause


def test_the_budget_holds_where_the_work_grows_faster_than_the_tensors(
    checker, tmp_path
):
    ranks = "(x[:, None] > x).sum(1) if x.dim() == 1 else x.view(-1, 0)"
    report = verdict(checker, tmp_path, ONE, ranks, ranks, "[(torch.randn(7),)]")
    assert report.ok, str(report)
    right, refused, longest = map(
        int,
        re.findall(
            r"\d+", f"{report.stages[3].note} {report.limits['demo::op'][0][10:]}"
        )[:3],
    )
    assert right + refused <= 305 and 256 < longest < 4096

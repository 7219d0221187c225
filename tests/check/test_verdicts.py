"""Right kernels pass, and wrong ones fail. bench_mutants.py tries many more."""

import random
import sys
import textwrap

import pytest
from helpers import run, write
from mutants import right_source, write_project
from planted import PLANTED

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


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("mutants") / "my läb")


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


# Whether a race shows is up to the scheduler, and Arm has an entry among the errors.
CERTAIN = [m for m in PLANTED if m.kind not in ("Concurrency", "Portability")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "mutant", random.Random(0).sample(CERTAIN, 8), ids=lambda m: m.what
)
def test_a_planted_mistake_is_caught(project, checker, mutant):
    kernel = project / f"core/{mutant.operator}.cpp"
    kernel.write_text(mutant.source())
    report = checker.check(project, until="values", operator=mutant.operator)
    kernel.write_text(right_source(mutant.operator))
    assert report.failure and report.failure.name == "values", str(report)
    assert report.failure.finding.file == f"core/{mutant.operator}.cpp"

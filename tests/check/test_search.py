"""What the search finds in C++ kernels, and what it says. bench_mutants.py tries many more."""

import functools

import pytest
from helpers import write
from mutants import TUNED, Mutant, mutants_in, write_project

from opsmith.check.search.constants import numbers_in

CONVOLUTION, QUANTIZER = TUNED / "causal_conv.cpp", TUNED / "quantize_groups.cpp"


@pytest.fixture(scope="module")
def report_on(tmp_path_factory, checker):
    @functools.cache
    def project(kernel):
        return write_project(tmp_path_factory.mktemp("search") / "my läb", kernel)

    def report_on(mutant):
        folder = project(mutant.file)
        (folder / "core" / mutant.file.name).write_text(mutant.source())
        return checker.check(folder, until="values", fresh=True)

    return report_on


#: The start of a mistake's name, its entry, and what the experiments have to show.
MISTAKES = {
    "the fast path takes weights": ("wrong-values", "x=float32[1, 65, 65]"),
    "a 16-bit index": ("wrong-values", "x=float32[1, 1, 65537]"),
    "a float16 accumulator": ("wrong-values", "In float32 it is right"),
    "weights under 1e-5": ("wrong-values", "Compare the two"),
    "subnormal float16 inputs": ("wrong-values", "In float32 it is right"),
    "a bias of 1.5%": ("wrong-values", "In float32 it is right"),
    "bias is ignored for float16": ("wrong-values", "In float32 it is right"),
    "a chunk's first steps": ("work-division", "x=float32[1, 1, 8193]"),
    "no guard for a group of zeros": ("wrong-values", "[[0]]"),
    "halves round away": ("wrong-values", 'add "ties"'),
    "only the first 64": ("wrong-values", "group_size=65"),
    "a floor of 1e-8": ("wrong-values", "Compare the two"),
}


@pytest.mark.slow
@pytest.mark.parametrize("what", MISTAKES)
def test_a_mistake_is_caught_shrunk_and_named(report_on, what):
    (mutant,) = (m for m in mutants_in(TUNED) if m.what.startswith(what))
    report, (entry, words) = report_on(mutant), MISTAKES[what]
    assert report.failure and report.failure.name == "values", str(report)
    finding = report.failure.finding
    assert (finding.entry, finding.file) == (entry, f"core/{mutant.file.name}")
    assert finding.smallest and words in str(report)


@pytest.mark.slow
def test_a_convolution_may_skip_its_padding(report_on):
    report = report_on(Mutant(CONVOLUTION, "as it is", ()))
    assert report.ok, str(report)


LOOP = "const int64_t offset = group * group_size;"


@pytest.mark.slow
def test_the_kernels_own_numbers_lead_to_a_branch_and_its_crash_is_shrunk(report_on):
    rare = "if (group_size == 3 * 259) { if (x.shape[0] > 4) __builtin_trap(); }"
    report = report_on(Mutant(QUANTIZER, "rare", ((LOOP, LOOP + rare),)))
    assert report.failure, str(report)
    finding = report.failure.finding
    assert finding.entry == "crash" and "[5, " in finding.smallest
    assert finding.smallest.endswith("777], group_size=777")


@pytest.mark.slow
def test_a_pass_names_what_it_did_not_reach_and_is_always_the_same(report_on):
    never = "\nif (x.shape.rank == 15) {\n  scales.data[0] = 0;\n}"
    mutant = Mutant(QUANTIZER, "dead", ((LOOP, LOOP + never),))
    line = mutant.source().splitlines().index("  scales.data[0] = 0;") + 1
    first, second = (report_on(mutant).stages[3] for _ in range(2))
    assert (first.note, first.limits) == (second.note, second.limits)
    sizes, lines = first.limits
    assert "x.shape[0] > 70001" in sizes and "group_size > 70001" in sizes
    assert lines == f"core/quantize_groups.cpp:{line}, which no call reached"


def test_constants_are_read_from_the_source_and_its_headers(tmp_path):
    write(tmp_path / "core/tile.h", "#define LANES 12\nconstexpr int kTile = 3 << 4;")
    write(
        tmp_path / "core/kernel.cpp",
        """
        #include "core/tile.h"
        // 99 is no code, and neither is float32x4_t.
        float32x4_t buffer[kTile * LANES];
        if (n > 70'000 || x < 1e-5f || (n & 0xffu)) fail("55");
        """,
    )
    found = numbers_in(tmp_path / "core/kernel.cpp", tmp_path)
    assert set(found) == {12, 3, 4, 48, 576, 70000, 1e-5, 255}

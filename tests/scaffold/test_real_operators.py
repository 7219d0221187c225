"""Projects of several operators, built with warnings as errors."""

import json
import os
import random
import sys

import pytest
from drawn_operators import draw_operator
from helpers import replace, run, run_python, with_few_calls, write

from opsmith.build import build_project
from opsmith.scaffold import add_operator, new_project

pytestmark = pytest.mark.slow

STRICT = "[build]\noptions = { CMAKE_COMPILE_WARNING_AS_ERROR = true }\n[python]"


def test_drawn_operators_build_and_pass(tmp_path, checker):
    """Set SEED to try others."""
    draws = random.Random(int(os.environ.get("SEED", "0")))
    schema, options = draw_operator(draws, "_C::_first")
    new_project(tmp_path, schema, **options)
    for number in range(5):
        schema, options = draw_operator(draws, f"_C::op{number}")
        add_operator(tmp_path, schema, **options)
    replace(tmp_path / "opsmith.toml", "[python]", STRICT)
    report = checker.check(with_few_calls(tmp_path), until="executorch")
    assert report.ok, f"{report}\n{(tmp_path / 'opsmith.toml').read_text()}"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    schemas = [
        "lk::op(Tensor x, str mode, str? other=None) -> Tensor",
        "opt::decay(Tensor out_grad, float lambda, int? default=None) -> Tensor",
        "quantized_decomposed::embedding_byte(Tensor weight, Tensor indices) -> Tensor",
        "lk::ramp(int n, *, ScalarType? dtype=None) -> Tensor",
        "lk::mix(Tensor a, Tensor w, bool narrow) -> Tensor",
        "aten::heaviside",
    ]
    dtypes = {"dtype": "int64", "w": "any", "mix.out": "float32 if narrow else float64"}
    project = new_project(tmp_path_factory.mktemp("reported"), schemas, dtypes=dtypes)
    assert any("is taken" in note for note in project.notes)
    replace(project.folder / "opsmith.toml", "[python]", STRICT)
    return project.folder


def test_pytorchs_own_operator_is_red_until_its_kernel_is_written(reported, checker):
    failure = checker.check(reported, operator="heaviside").failure
    assert (failure.name, failure.finding.file) == ("values", "core/heaviside.cpp")
    write(
        reported / "core/heaviside.cpp",
        """
        #include "core/heaviside.h"
        namespace lk_ops::core::heaviside {
        Status plan(Input self, Input values, Shape& out) {
          out = self.shape;
          return values.shape == out ? Status::success() : Status::invalid("shapes differ");
        }
        void compute(Input self, Input values, Output out) {
          for (int64_t i = 0; i < out.numel(); ++i) {
            out.data[i] = self.data[i] == 0 ? values.data[i] : self.data[i] > 0;
          }
        }
        }
        """,
    )
    report = checker.check(reported)
    assert report.ok, str(report)
    ran = [
        s.operator for s in report.stages if (s.name, s.status) == ("runner", "passed")
    ]
    assert len(ran) == 7  # With the model.


def test_a_string_argument_is_freed(reported):
    options = {"CMAKE_COMPILE_WARNING_AS_ERROR": True}
    library = build_project(reported, targets=["lk_torch"], options=options).path(
        "lk_torch"
    )
    growth = run_python(
        """
        import psutil, sys, torch
        torch.ops.load_library(sys.argv[1])
        resident = []
        for calls in (100, 10_000):
            for _ in range(calls):
                torch.ops.lk.op(torch.ones(1), "a" * 10_000, "b" * 10_000)
            resident.append(psutil.Process().memory_info().rss)
        print(resident[1] - resident[0])
        """,
        library,
    )
    assert int(growth) < 10e6  # Either leak would add 100 MB.


def test_bench_prints_one_document(tmp_path):
    new_project(tmp_path)
    write(
        tmp_path / "my_ops/operators/scaled_add.py",
        """
        import torch
        print("chatter")
        reference = lambda x, y, alpha: x + alpha * y
        def samples():
            return [(torch.randn(4), torch.randn(4), 0.5)]
        """,
    )
    result = run(sys.executable, "-m", "opsmith", "bench", "--json", tmp_path)
    results = json.loads(result.stdout)["results"]
    assert [row["mode"] for row in results] == ["eager", "compiled", "executorch"]
    for row in results:
        assert (
            0 < row["kernel"]["low"] <= row["kernel"]["median"] <= row["kernel"]["high"]
        )
        ratio = row["reference"]["median"] / row["kernel"]["median"]
        assert row["speedup"] in (ratio, None)  # None where noise could explain it.

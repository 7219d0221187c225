"""A project of awkward schemas is built with warnings as errors and taken through the stages."""

import pytest
from helpers import replace, with_few_calls

from opsmith.scaffold import new_project

pytestmark = pytest.mark.slow

EVERY_TYPE = (
    "select::every(Tensor x, int a, bool b, int? c, float? d, bool? e, float[] f, bool[] g, "
    "int[]? h, float[]? j, int[] k=[1, 2], str s='a\"b, ??) */', *, Tensor? t=None) -> Tensor"
)
MUTATING = [
    "select::mix(Tensor(a!) new, Tensor(b!)? EOF, Tensor i, int in) -> (Tensor, Tensor)",
    "ns::fill(Tensor src, Tensor! dst, int from) -> ()",
    "ns::scale_(Tensor(a!) self, float by=2) -> Tensor(a!)",
]
KEYWORDS = (
    "math::model.v2(Tensor[] xs, Tensor out, SymInt n, SymInt[2] size=3, "
    "float lambda=1e-5, *, bool class=True, str? self=None) -> (Tensor a, Tensor b)"
)


def test_awkward_schemas_pass_at_once_and_every_type_reaches_the_core(
    tmp_path, checker
):
    folder = new_project(
        tmp_path / "my projèct", [KEYWORDS, *MUTATING, EVERY_TYPE]
    ).folder
    strict = "[build]\noptions = { CMAKE_COMPILE_WARNING_AS_ERROR = true }\n[python]"
    replace(folder / "opsmith.toml", "[python]", strict)
    use_every_argument(folder)
    report = checker.check(with_few_calls(folder))
    assert report.ok, str(report)
    not_run = [(s.name, s.operator) for s in report.stages if s.status != "passed"]
    assert not_run == [("gradients", schema.partition("(")[0]) for schema in MUTATING]


def use_every_argument(folder):
    kernel = folder / "core/every.cpp"
    plan, compute = kernel.read_text().split("void compute")
    kernel.write_text(
        f"{plan}void compute{compute.replace('/*', '').replace('*/', '')}"
    )
    # Both sides below index the lists without looking at their lengths.
    with (folder / "opsmith.toml").open("a") as description:
        description.write('skip = ["numbers"]\n')
    replace(
        kernel,
        "out.data[i] = value;",
        """out.data[i] = value + a + 3 * b + 5 * c.value_or(-1) + 7 * d.value_or(-1) +
               (e ? 11 + *e : 0) + 13 * f[1] + 17 * g[1] + (h ? 19 * (*h)[1] : 0) +
               (j ? 23 * (*j)[0] : 0) + 29 * k[1] + 31 * s.size() + s[1];""",
    )
    replace(
        folder / "math_ops/operators/every.py",
        "return value",
        """return (value + a + 3 * b + 5 * (c or -1) + 7 * (d or -1)
            + (0 if e is None else 11 + e) + 13 * f[1] + 17 * g[1] + (19 * h[1] if h else 0)
            + (23 * j[0] if j else 0) + 29 * k[1] + 31 * len(s) + ord(s[1]))""",
    )

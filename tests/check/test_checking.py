"""The diagnoses themselves are tested by the troubleshooting page, which provokes each."""

import importlib
import re

import pytest
from helpers import ROOT, replace, run, run_python

from opsmith.check import STAGES, assert_passes
from opsmith.check.faults import ENTRIES
from opsmith.scaffold import new_project

BODY = "return (x + by).contiguous()"


def test_every_diagnosis_is_provoked_and_explained_on_the_troubleshooting_page():
    importlib.import_module("opsmith.check.process.fork")  # It imports every stage.
    page = (ROOT / "tutorials/troubleshooting/errors.py").read_text()
    provoked = r'(?:mistake\(\s*"[\w-]+",\s*"|containing="#)([\w-]+)"'
    assert set(re.findall(provoked, page)) == set(ENTRIES)
    assert set(re.findall(r"^# ([a-z-]+)\n# ~", page, re.MULTILINE)) == set(ENTRIES)
    source = "".join(
        path.read_text() for path in ROOT.glob("python/opsmith/check/**/*.py")
    )
    raised = re.findall(r'(?:Fault|Diagnosis)\(\s*"([\w-]+)"', source)
    assert set(raised) <= set(ENTRIES)


def test_a_python_operator_passes_the_stages_that_apply(checker, project):
    report = checker.check(project)
    assert report.ok, str(report)
    not_run = [stage.name for stage in report.stages if stage.status == "not run"]
    assert not_run == ["build", "out-variant", "executorch", "runner"]
    assert sorted(path.name for path in project.iterdir()) == [
        "opsmith.toml",
        "shift.py",
    ]


@pytest.mark.parametrize(
    ("old", "new", "stage", "entry", "cause"),
    [
        (BODY, "import os; os._exit(0)", "values", "crash", "exited with status 0"),
        (BODY, "raise SystemExit", "values", "crash", "exited with status 1"),
        (
            BODY,
            "while True: print('x' * 99999)",
            "values",
            "hang",
            "printed without end",
        ),
        (
            BODY,
            "return (x + by).double()",
            "values",
            "wrong-values",
            "has dtype float64",
        ),
        (
            BODY,
            "return x + by * (len(x) < 999)",
            "values",
            "wrong-values",
            "at 998, and not at 999",
        ),
        (
            BODY,
            "return torch.empty_like(x)",
            "values",
            "uninitialized-memory",
            "is nan",
        ),
        (
            BODY,
            "return x.add_(by).clone()",
            "values",
            "undeclared-mutation",
            "writes to x",
        ),
        ("result_type(x, by)", "float32", "fake", "fake-shape", "dtype float32"),
        (
            "gradient: gradient",
            "gradient: 1 / 0",
            "gradients",
            "wrong-gradient",
            "fails",
        ),
        (
            "import torch\n",
            "import torch, os\nos.abort()\n",
            "load",
            "crash-on-load",
            "SIGABRT",
        ),
        (
            "def samples():",
            "def samples(:",
            "load",
            "python-error",
            "cannot be imported",
        ),
        (
            "(torch.randn(3, 4),)",
            "torch.randn(3, 4)",
            "values",
            "bad-sample",
            "not a dict",
        ),
        ("    yield (", "    while True: yield (", "values", "bad-sample", "1 to 100"),
    ],
)
def test_a_fault_is_a_finding(checker, project, old, new, stage, entry, cause):
    replace(project / "shift.py", old, new)
    report = checker.check(project, until=stage)
    assert (report.failure.name, report.failure.finding.entry) == (stage, entry), str(
        report
    )
    assert cause in report.failure.finding.cause
    assert report.failure.finding.file.startswith("shift.py")


def test_nothing_is_reported_after_a_failure(checker, project):
    replace(project / "shift.py", BODY, "return x - by")
    later = checker.check(project).stages[STAGES.index("values") + 1 :]
    assert {stage.status for stage in later} == {"not run"}


@pytest.mark.slow
def test_a_hang_is_a_finding_and_the_checker_goes_on(checker, project):
    replace(project / "shift.py", BODY, "while True: pass")
    assert (
        checker.check(project, until="values", timeout=3).failure.finding.entry
        == "hang"
    )
    replace(project / "shift.py", "while True: pass", BODY)
    assert checker.check(project, until="values").ok


def test_an_operator_that_refuses_backward_is_not_at_fault(checker, project):
    replace(project / "shift.py", "shift.register_autograd(", "(")
    report = checker.check(project, stage="gradients")
    assert report.ok
    assert (
        "register_autograd would add one"
        in report.stages[STAGES.index("gradients")].note
    )


@pytest.mark.slow
def test_assert_passes_raises_with_the_diagnosis(project):
    assert_passes(project, until="values")
    replace(project / "shift.py", BODY, "return x - by")
    with pytest.raises(AssertionError, match=r"values stage\.\nCause +On sample 1"):
        assert_passes(project, until="values")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return new_project(tmp_path_factory.mktemp("check") / "it's minë").folder


CORE, OPERATOR = "core/scaled_add.cpp", "my_ops/operators/scaled_add.py"
FAKE = "fake = lambda x, *_: torch.empty_like(x)\ndef samples"
GRADIENT = (
    'torch.library.register_autograd("my_ops::scaled_add", lambda _, g: (g, g, None))\n'
    "def samples"
)
TORCH, EXECUTORCH = (f"generated/bindings/{n}.cpp" for n in ("torch", "executorch"))
TARGETS = "generated/cmake/targets.cmake"


@pytest.mark.parametrize(
    ("stage", "file", "old", "new", "output"),
    [
        ("build", CORE, "out.numel()", "out.size()", "no member named"),
        ("values", CORE, "x.data[i] +", "x.data[i] -", "not close"),
        ("fake", OPERATOR, "def samples", FAKE, "Stride mismatch"),
        ("gradients", OPERATOR, "def samples", GRADIENT, "not close"),
        (
            "out-variant",
            TORCH,
            "float alpha, *",
            "float scale, *",
            "Missing out variants",
        ),
        (
            "executorch",
            EXECUTORCH,
            "double alpha",
            "int64_t alpha",
            "EValue is not an int",
        ),
        (
            "runner",
            TARGETS,
            "my_ops::kernels executorch::",
            "executorch::",
            "not found",
        ),
    ],
    ids=lambda value: value if value in STAGES else "",
)
@pytest.mark.slow
def test_the_plain_command_reproduces_the_failure(
    checker, template, stage, file, old, new, output
):
    original = (template / file).read_text()
    replace(template / file, old, new)
    try:
        finding = checker.check(
            template, stage=stage, operator="scaled_add"
        ).failure.finding
        result = run("sh", "-c", finding.reproduce)
    finally:
        (template / file).write_text(original)
    assert finding.file.partition(":")[0] == file
    assert result.returncode != 0
    assert output in result.stdout + result.stderr


@pytest.mark.slow
def test_the_fork_server_leaves_autograd_unstarted():
    """In a CUDA build its forks could not differentiate. A CPU build would not show it."""
    run_python("""
        from unittest import mock
        from opsmith.check.process import preload

        with mock.patch("torch.autograd._engine_run_backward") as engine:
            for step in ("all", "fake", "compile", "export"):
                getattr(preload, f"for_{step}")()
        assert not engine.called
    """)

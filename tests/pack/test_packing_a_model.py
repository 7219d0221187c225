"""`pack MODEL.pt2`, and a project for a model that lacks no kernel."""

import math
import re
import shutil

import pytest
import torch
from click.testing import CliRunner
from helpers import files_of, replace, run
from saved_models import Function, in_int8, saved
from torch import nn

from opsmith import pte
from opsmith.build import build_project
from opsmith.cli import main
from opsmith.pack import pack_model
from opsmith.scaffold import sync_project

pytestmark = pytest.mark.slow


def opsmith(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_ways_out_are_applied_and_the_self_test_judges_noise(tmp_path):
    def model(self, image, x):
        spectrum = torch.complex(x, x.flip(0)).abs()
        bins = x[0].cummax(0).indices + self.step.add_(1)
        return self.int8(x), self.norm(image), spectrum, bins

    torch.manual_seed(0)
    image = torch.randn(1, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    x = torch.randn(16, 32)
    parts = {"step": torch.tensor([5]), "norm": nn.LayerNorm(5)}
    module = Function(model, **parts)
    module.int8 = in_int8(nn.Sequential(nn.Linear(32, 32)), x)
    packed = pack_model(saved(tmp_path, module, image, x), tmp_path / "app")
    assert {"aten::complex", "aten::cummax"} < {*packed.verdict.rewritten}
    (gap,) = packed.verdict.gaps
    assert (gap.operator, gap.remedy.kind) == ("aten::layer_norm", "rewrite")
    assert (
        "XnnpackBackend"
        in pte.describe(tmp_path / "app/model.pte")["forward"].delegates
    )

    module.step.fill_(5)
    noisy, *exact = pte.load(tmp_path / "app/model.pte")(image, x)
    wanted, *others = module(image, x)
    torch.testing.assert_close(exact, others, check_stride=False)
    assert (noisy - wanted).norm() < wanted.norm() / 50

    self_test = build_project(tmp_path / "app", targets=["model_ops_selftest"])
    wrong = shutil.copytree(tmp_path / "app", tmp_path / "wrong")
    (wanted.detach() * 1.1).numpy().tofile(wrong / "selftest/output_0.bin")
    result = run(self_test.path("model_ops_selftest"), wrong)
    assert result.returncode == 1 and "output 0: 20.8 dB" in result.stdout


def test_the_example_passes_each_kind_of_input_and_prints_pytorchs_values(tmp_path):
    def model(self, image, half, mask, one, empty, step, top):
        flat = image.contiguous().flatten()[:4].clamp(max=top)
        return flat, half + step, ~mask, one * 3, torch.cat([empty, empty])

    image = torch.arange(12.0).view(1, 3, 2, 2).to(memory_format=torch.channels_last)
    half, mask = torch.tensor([0.5, -2]).bfloat16(), torch.tensor([True, False])
    inputs = (image, half, mask, torch.tensor(7), torch.zeros(0, 3), 3, math.inf)
    pack_model(saved(tmp_path, Function(model), *inputs), tmp_path / "app")
    readme = (tmp_path / "app/README.md").read_text()
    assert "Double.infinity" in readme

    built = build_project(tmp_path / "app", targets=["model_ops_example"])
    lines = run(built.path("model_ops_example"), tmp_path / "app").stdout.splitlines()
    printed = [list(map(float, line.partition(":")[2].split())) for line in lines]
    assert printed == [each.flatten().tolist() for each in model(None, *inputs)]


def test_nothing_is_written_for_a_model_that_needs_a_new_kernel(tmp_path):
    file = saved(
        tmp_path, Function(lambda _, x: torch.special.airy_ai(x)), torch.rand(3)
    )
    result = CliRunner().invoke(
        main, ["pack", str(file), "--out", str(tmp_path / "app")]
    )
    assert result.exit_code == 1 and "opsmith new DIR --for" in result.stdout
    assert not (tmp_path / "app").exists()


def test_a_project_needs_no_operator_and_its_description_chooses_the_delegate(
    tmp_path, checker
):
    def note():
        report = checker.check(project)
        assert report.ok, str(report)
        return next(
            stage.note for stage in report.stages if stage.name == "out-variant"
        )

    model = Function(lambda self, x: self.layer(x).long() % 3, layer=nn.Linear(4, 4))
    project = tmp_path / "project"
    opsmith("new", project, "--for", saved(tmp_path, model, 9 * torch.randn(8, 4)))
    assert "in 1 partition" in note()
    families = project.glob("*/_generated/rewrites/families/[!_]*.py")
    assert [file.name for file in families] == ["workarounds.py"]
    sources = "".join(file.read_text() for file in project.glob("*/**/*.py"))
    assert not re.search(r"^ *(from|import) opsmith", sources, re.MULTILINE)
    replace(project / "opsmith.toml", "\n[model]", '\n[model]\ndelegate = "none"')
    assert checker.check(project).failure.finding.entry == "not-synced"
    sync_project(project)
    assert "none of" in note()
    assert "opsmith" not in "".join(
        line
        for text in files_of(project / "project_ops/_generated").values()
        for line in text.splitlines()
        if "import " in line
    )


def test_a_model_is_packed_with_only_the_ready_kernels_that_it_needs(tmp_path):
    """The operator is in a module that importing transformers does not load."""
    from transformers.integrations import moe  # noqa: F401

    def model(self, x, ends):
        return torch.ops.transformers.grouped_mm_fallback(
            x, self.experts.mT, ends
        ).exp2()

    module, ends = (
        Function(model, experts=torch.randn(3, 5, 4)),
        torch.tensor([2, 2, 6]),
    )
    packed = pack_model(
        saved(tmp_path, module, torch.randn(6, 4), ends), tmp_path / "app"
    )
    sources = [name for name in packed.files if name.startswith("kernels/core/")]
    assert sources == ["kernels/core/grouped_linear.cpp", "kernels/core/vectors.h"]
    operators = pte.describe(tmp_path / "app/model.pte")["forward"].operators
    assert not any("permute" in name for name in operators)

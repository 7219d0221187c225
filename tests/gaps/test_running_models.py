"""The verdict on a model that is lowered, run and compared."""

import json
import textwrap
import zipfile

import pytest
import torch
from click.testing import CliRunner
from helpers import run_forked, write
from saved_models import Function, exported, in_int8, saved
from torch import nn
from torch.export import Dim

from opsmith import gaps
from opsmith.cli import main
from opsmith.model.comparing import difference
from opsmith.model.messages import cause_of
from opsmith.model.reference import Reference
from opsmith.model.trials import trials_of
from opsmith.rewrites.probing import installed_release

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def inspect(*words):
    return CliRunner().invoke(main, ["inspect", *map(str, words)])


def ways_out(verdict):
    return {gap.operator: (gap.kind, gap.remedy.kind) for gap in verdict.gaps}


def gather_by_int32(self, x):
    return x.gather(0, torch.zeros_like(x, dtype=torch.int32))


def test_every_fault_is_listed_at_once_and_its_script_shows_it(tmp_path):
    def model(self, table, rows):
        # The remainder is right at the example's size, where no number is negative.
        position = (4 - torch.arange(rows.shape[0])) % 3
        return self.pick(table), position, self.step.add_(1)

    inputs = torch.randn(2, 3), torch.randn(3)
    parts = {"pick": Function(gather_by_int32), "step": torch.tensor([5.0])}
    shapes = (None, {0: Dim("rows", max=9)})
    verdict = gaps.inspect_model(
        saved(tmp_path, Function(model, **parts), *inputs, shapes=shapes)
    )
    assert ways_out(verdict) == {
        "": ("value", "setting"),
        "aten::remainder.Scalar": ("value", "rewrite"),
        "aten::gather": ("refusal", "rewrite"),
    }
    assert verdict.command == "pack"
    found = {gap.operator: gap for gap in verdict.gaps}
    gather = found["aten::gather"]
    assert gather.places[0].startswith("pick, saved_models.py:")
    assert gather.arguments.startswith("float32 [2, 3]")
    assert "Expected dtype int64 for index" in gather.symptom
    for name, symptom in (
        ("aten::remainder.Scalar", "not close"),
        ("aten::gather", "0x12"),
    ):
        script = found[name].script
        code = f"import executorch, runpy; runpy.run_path({script!r})"
        assert symptom in run_forked(code).stderr


def test_a_size_with_no_maximum_and_training_mode_need_another_export(tmp_path):
    def model(self, x):
        kept = x.new_empty(x.shape[0], 1).bernoulli_(0.8).div_(0.8)
        return self.drop(self.norm(x)) * kept + (0.8 + torch.rand(1)).floor()

    module = Function(model, norm=nn.BatchNorm1d(3), drop=nn.Dropout()).train()
    file = saved(tmp_path, module, torch.randn(3, 3), shapes=({0: Dim.DYNAMIC},))
    result = inspect(file)
    assert result.exit_code == 1 and "opsmith pack" not in result.stdout
    assert "eval()" in result.stdout and "Dim.DYNAMIC(max=...)" in result.stdout
    assert "2 faults. With the ways out, it is right" in result.stdout


def test_a_way_out_is_a_command_that_works_and_the_status_is_still_1(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    module = """
    import torch

    @torch.library.custom_op("workshop::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)

    @torch.library.custom_op("workshop::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)
    """
    write(tmp_path / "workshop_ops.py", module)
    exec((tmp_path / "workshop_ops.py").read_text(), {"__name__": "workshop_ops"})
    saved(tmp_path, Function(lambda _, x: torch.ops.workshop.twice(x)), torch.ones(2))
    result = inspect("model.pt2", "--import", "workshop_ops")
    assert result.exit_code == 1
    assert "opsmith new DIR --for model.pt2 --import workshop_ops" in result.stdout

    saved(
        tmp_path,
        Function(lambda _, x: (torch.ops.workshop.bump(x), x)[1]),
        torch.ones(2),
    )
    verdict = gaps.inspect_model("model.pt2", imports=["workshop_ops"], quick=True)
    assert ways_out(verdict) == {"workshop::bump": ("kernel", "none")}
    assert verdict.command == ""


def test_a_sound_model_passes_at_every_size_and_over_several_calls(tmp_path):
    def model(self, x, doubled, written, count):
        written.add_(count)
        self.total.add_(x.sum())
        return {"sum": x + doubled[::2] + self.total, "nothing": None, "count": 3}

    rows = Dim("rows", max=5000)
    inputs = torch.randn(4), torch.randn(8), torch.randn(2), 2
    shapes = ({0: rows}, {0: 2 * rows}, None, None)
    file = saved(
        tmp_path, Function(model, total=torch.zeros(1)), *inputs, shapes=shapes
    )
    result = inspect(file, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["ok"] and report["command"] == "pack"
    assert report["calls"][1:3] == [
        "float32 [2], float32 [4]",  # Export has a guard against 1.
        "float32 [5000], float32 [10000]",
    ]
    assert "Lowering" in result.stderr


def test_rounding_that_grows_is_no_fault_and_hides_none(tmp_path):
    def chaotic(_, x):
        for _ in range(3):
            x = (x.exp() * 300).sin()
        return x

    x = torch.rand(64)
    verdict = gaps.inspect_model(saved(tmp_path, Function(chaotic), x), delegate="none")
    assert verdict.ok and "That is rounding" in verdict.notes[0]
    wrong = Function(lambda _, x: chaotic(_, x + (-9 * x).long() % 4))
    found = gaps.find_gaps(saved(tmp_path, wrong, x), delegate="none")
    assert [gap.operator for gap in found] == ["aten::remainder.Scalar"]


def test_the_other_steps_of_a_random_model_are_compared(tmp_path):
    model = Function(lambda _, x: torch.randn(3) + x % 3)
    file = saved(tmp_path, model, torch.tensor([4, 1, 5]))
    verdict = gaps.inspect_model(file, delegate="none")
    assert verdict.ok and "gets it wrong on others" in verdict.notes[-1]
    file = saved(tmp_path, model, torch.tensor([-4, -1, 5]))
    verdict = gaps.inspect_model(file, delegate="none")
    assert ways_out(verdict) == {"aten::remainder.Scalar": ("value", "rewrite")}


def test_quantized_layers_need_a_setting_and_never_a_kernel(tmp_path):
    from torchao import quantization
    from torchao.quantization.granularity import PerAxis, PerGroup

    model = nn.Sequential(nn.Embedding(10, 32), nn.Linear(32, 8))
    table = quantization.IntxWeightOnlyConfig(torch.int8, PerAxis(0))
    linear = quantization.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=PerGroup(32)
    )
    quantization.quantize_(model, table, lambda m, _: isinstance(m, nn.Embedding))
    quantization.quantize_(model, linear)
    file = saved(tmp_path, model, torch.tensor([1, 2]))
    verdict = gaps.inspect_model(file, delegate="none")
    assert ways_out(verdict) == {
        "aten::embedding": ("lowering", "setting"),
        "aten::linear": ("lowering", "delegate"),
    }
    assert verdict.settings == {"fuse_quantization": True}
    assert verdict.signal_to_noise.against_float > 30

    half = nn.Sequential(nn.Linear(32, 8)).bfloat16()
    quantization.quantize_(half, linear)
    verdict = gaps.inspect_model(saved(tmp_path, half, torch.randn(4, 32).bfloat16()))
    assert verdict.settings == {"float32": True} and verdict.command == "pack"


def test_a_sum_in_16_bits_is_named_though_the_example_hides_it(tmp_path):
    for dtype, named in ((torch.bfloat16, ["aten::addmm"]), (torch.float16, [])):
        file = saved(tmp_path, nn.Linear(8, 2).to(dtype), torch.zeros(1, 8).to(dtype))
        verdict = gaps.inspect_model(file)
        assert not verdict.gaps
        assert [note.split()[0] for note in verdict.notes] == named


def test_an_example_of_the_largest_size_hides_no_fault_of_growing(tmp_path):
    x, shapes = torch.randn(8, 3, 8, 8), ({0: Dim("batch", max=8)},)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    file = saved(tmp_path, in_int8(model, x, shapes), x, shapes=shapes)
    (gap,) = gaps.find_gaps(file)
    assert gap.kind == "value" and "only after another size" in gap.problem


def test_a_cache_that_was_exported_with_gradients_on_is_lowered(tmp_path):
    def model(self, x):
        return self.cache.index_copy_(0, torch.tensor([1]), self.layer(x)) * 2

    module = Function(model, cache=torch.zeros(3, 2), layer=nn.Linear(2, 2))
    verdict = gaps.inspect_model(saved(tmp_path, module, torch.randn(1, 2)))
    (gap,) = verdict.gaps
    assert "no_grad" in gap.remedy.advice and verdict.command == "pack"


def test_partitions_that_wait_for_each_other_are_split(tmp_path):
    from transformers.models.llama import modeling_llama as llama

    def model(self, x):
        rotation = self.rotary(x, torch.arange(x.shape[1])[None])
        return self.layer(x, position_embeddings=rotation)

    config = llama.LlamaConfig(
        hidden_size=8, intermediate_size=8, num_attention_heads=2, num_key_value_heads=1
    )
    layer, rotary = (
        llama.LlamaDecoderLayer(config, 0),
        llama.LlamaRotaryEmbedding(config),
    )
    x, shapes = torch.randn(1, 5, 8), ({1: Dim("tokens", min=2, max=8)},)
    module = Function(model, layer=layer, rotary=rotary)
    quantized = in_int8(module, x, shapes=shapes, is_dynamic=True)
    verdict = gaps.inspect_model(saved(tmp_path, quantized, x, shapes=shapes))
    assert "aten::linear" not in verdict.delegation.left
    if installed_release().startswith("1.5."):
        assert ways_out(verdict) == {"": ("lowering", "setting")}
        assert "dependency cycles" in verdict.gaps[0].symptom
        assert verdict.command == "pack"
    else:  # ExecuTorch 1.6 lowers it as it is.
        assert ways_out(verdict) == {}


@pytest.mark.parametrize("noise", [0.003, 0.1])
def test_an_int8_model_may_differ_by_its_own_noise_and_no_more(noise):
    x = torch.randn(32, 16)
    reference = Reference(exported(in_int8(nn.Sequential(nn.Linear(16, 16)), x), x))
    (trial,) = trials_of(reference)
    (right,) = trial.outputs
    found = difference(
        reference, [trial], [[right + noise * torch.randn(32, 16)]], 1e-4
    )
    assert found.is_rounding == (noise < 0.01)


def test_masked_scores_hide_no_mistake():
    x = torch.randn(8, 8)
    model = Function(lambda _, x: x.masked_fill(torch.ones(8, 8).triu(1).bool(), -1e9))
    reference = Reference(exported(model, x))
    (trial,) = trials_of(reference)
    wrong = trial.outputs[0].clone()
    wrong[3, 0] += 0.01
    found = difference(reference, [trial], [[wrong]], 1e-4)
    assert "1 of 64" in found.words and not found.is_rounding


def test_a_slow_step_is_ended_at_the_timeout(tmp_path):
    result = inspect(
        saved(tmp_path, nn.Linear(2, 2), torch.ones(2)), "--timeout", "0.05"
    )
    assert result.exit_code == 1 and "raise --timeout" in result.stdout


def test_a_program_is_run_on_made_up_inputs(tmp_path):
    from opsmith.model.recipe.lowering import Recipe

    for layer, status, words in (
        (Function(gather_by_int32), 1, "Expected dtype int64 for index"),
        (nn.ReLU(), 0, "does not show that the results are right"),
    ):
        lowered = Recipe().lower(exported(layer, torch.ones(1, 1, 2, 2, 2)))
        (tmp_path / "model.pte").write_bytes(lowered.buffer)
        result = inspect(tmp_path / "model.pte")
        assert result.exit_code == status and words in result.stdout


def test_a_sound_file_that_cannot_be_loaded_is_not_called_damaged(
    tmp_path, monkeypatch
):
    file = saved(tmp_path, nn.Linear(2, 2), torch.ones(2))
    with (
        zipfile.ZipFile(file) as source,
        zipfile.ZipFile(tmp_path / "gpu.pt2", "w") as gpu,
    ):
        for name in source.namelist():
            gpu.writestr(name, source.read(name).replace(b'"cpu"', b'"cuda"'))
    with pytest.raises(gaps.ModelError, match=r"exported on cuda.*cpu\(\)"):
        gaps.find_gaps(tmp_path / "gpu.pt2")

    def too_large(_):
        return torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr("opsmith._upstream.archive.StoredProgram.load", too_large)
    with pytest.raises(gaps.ModelError, match="Out of memory"):
        gaps.find_gaps(file)


def test_a_dataclass_among_the_inputs_needs_its_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    module = """
    import dataclasses, torch

    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor

    torch.export.register_dataclass(Batch, serialized_type_name="batches.Batch")
    """
    write(tmp_path / "batches.py", module)
    from batches import Batch

    saved(tmp_path, Function(lambda _, batch: batch.x + 1), Batch(torch.ones(2)))
    assert inspect("model.pt2", "--import", "batches").exit_code == 0
    (tmp_path / "batches.py").unlink()
    for options in ([], ["--trust"]):
        result = inspect("model.pt2", *options)
        assert result.exit_code == 2 and "--import" in result.stderr
        assert "damaged" not in result.stderr


def test_an_app_can_link_each_kernel_that_the_runtime_has_by_itself():
    code = """
    from executorch.runtime import Runtime
    from opsmith._upstream.executorch import is_linkable
    names = Runtime.get().operator_registry.operator_names
    print(len(names) > 100, [name for name in names if not is_linkable(name)])
    """
    assert run_forked(textwrap.dedent(code)).stdout == "True []\n"


def test_a_message_keeps_its_cause():
    long = "\n".join(["Lowering failed:", *["a line"] * 99, "the real cause"])
    assert cause_of(RuntimeError(long)).endswith("the real cause")
    with pytest.raises(AssertionError) as bare:
        raise AssertionError
    assert "`raise AssertionError` in test_a_message" in cause_of(bare.value)

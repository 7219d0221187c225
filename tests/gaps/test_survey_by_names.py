"""What the names of operators show, each time in a process that did not define them."""

import json
import sys
import zipfile

import pytest
from helpers import run, run_python, write

from opsmith import gaps

OPERATORS = """
import torch

@torch.library.custom_op("house::blur", mutates_args=())
def blur(x: torch.Tensor, radius: int, mask: torch.Tensor | None = None) -> torch.Tensor:
    return x[:radius] * 2

blur.register_fake(lambda x, radius, mask=None: x.new_empty(radius))
"""
MODELS = """
import dataclasses, torch, house_operators
from executorch.exir import EdgeCompileConfig, to_edge
import executorch.kernels.quantized

torch.library.define(
    "torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
torch.library.register_fake("torchvision::nms", lambda d, s, t: d.new_empty(
    torch.library.get_ctx().new_dynamic_size(), dtype=torch.long))

@dataclasses.dataclass
class Found:
    all: list
torch.export.register_dataclass(Found, serialized_type_name="elsewhere.Found")

class Rank(torch.nn.Module):
    @torch.no_grad()
    def forward(self, x):
        return x.argsort()  # LINE

class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Rank(), Rank()

    def forward(self, x):
        return [
            self.first(x), self.second(x + 1), x.pow(2), torch.special.airy_ai(x),
            x.erfinv(), torch.searchsorted(x, x),
            torch.ops.quantized_decomposed.quantize_per_tensor(x, 0.1, 0, -8, 7, torch.int8),
            torch.ops.aten._upsample_bilinear2d_aa(x.view(1, 1, 2, 2), [3, 3], False),
            x.var(), torch.bitwise_left_shift(x.long(), 1),
        ]

class Odd(Plain):
    def forward(self, x, *, boxes):
        branch = torch.cond(x.sum() > 0, lambda x: x.cummax(0)[0], lambda x: x + 1, (x,))
        blurred = torch.ops.house.blur(x, 2) + torch.ops.house.blur(x, 3, x)[:2]
        kept = torch.ops.torchvision.nms(boxes, x, 0.5)
        return Found([*super().forward(x), branch, blurred.view(1, 2), boxes[kept]])

x = torch.rand(4)
torch.export.save(torch.export.export(Odd(), (x,), {"boxes": torch.rand(4, 4)}), "odd.pt2")
torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (x,)), "whole.pt2")
config = EdgeCompileConfig(_check_ir_validity=False)
to_edge(torch.export.export(Plain(), (x,)), compile_config=config).to_executorch().save("plain.pte")
"""
IN_BOTH = {
    "aten::sort": "ready",
    "aten::searchsorted.Tensor": "ready",
    "aten::special_airy_ai": "new",
    "aten::erfinv": "rewrite",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write(folder / "house_operators.py", OPERATORS)
    write(folder / "models.py", MODELS)
    run_python("import models", cwd=folder)
    return folder


def inspect(folder, *words):
    return run(sys.executable, "-P", "-m", "opsmith", "inspect", *words, cwd=folder)


def gaps_of(folder, *words):
    result = inspect(folder, *words, "--json")
    assert result.returncode == 1, result.stderr
    return {gap["operator"]: gap for gap in json.loads(result.stdout)["gaps"]}


@pytest.mark.slow
def test_every_gap_of_a_model_is_listed_with_its_places_and_way_out(folder):
    found = gaps_of(folder, "odd.pt2")
    assert {name: gap["remedy"]["kind"] for name, gap in found.items()} == IN_BOTH | {
        "quantized_decomposed::quantize_per_tensor": "delegate",
        "aten::cummax": "rewrite",
        "aten::bitwise_left_shift.Tensor_Scalar": "library",
        "house::blur": "new",
        "torchvision::nms": "ready",
    }
    line = 1 + MODELS.lstrip().partition("# LINE")[0].count("\n")
    assert found["aten::sort"]["places"] == [
        f"{m}, models.py:{line}" for m in ("first", "second")
    ]
    assert found["aten::sort"]["kernel"] == "aten::sort.values"
    stops = {name for name, gap in found.items() if gap["stops_lowering"]}
    assert {
        "aten::searchsorted.Tensor",
        "aten::bitwise_left_shift.Tensor_Scalar",
        "torchvision::nms",
    } <= stops
    assert "aten::sort" not in stops
    assert "--import" in found["house::blur"]["problem"]


@pytest.mark.slow
def test_a_program_gets_the_same_ways_out(folder):
    found = gaps_of(folder, "plain.pte")
    assert {name: gap["remedy"]["kind"] for name, gap in found.items()} == IN_BOTH | {
        "quantized_decomposed::quantize_per_tensor": "library"
    }
    assert all(
        p.startswith("forward, instruction") for p in found["aten::sort"]["places"]
    )


@pytest.mark.slow
def test_the_survey_by_names_says_that_nothing_was_run(folder):
    result = inspect(folder, "whole.pt2", "--quick")
    assert result.returncode == 0 and "Nothing was run" in result.stdout
    assert "opsmith pack" not in result.stdout


@pytest.mark.slow
def test_a_delegate_is_advised_where_it_takes_the_operator(monkeypatch):
    import torch

    from opsmith.model import loading
    from opsmith.model.names import calls, remedies

    runtime = loading.Runtime((), ())
    runtime.kernels.remove("aten::sqrt.out")  # As a selective build might.
    monkeypatch.setattr(remedies, "in_wheel", lambda _: None)

    class Model(torch.nn.Module):
        def forward(self, x):
            return x.sqrt()

    made = calls.in_model(torch.export.export(Model(), (torch.rand(4),)))
    assert remedies.gap_of(made, runtime, lambda _: "").remedy.kind == "delegate"


@pytest.mark.slow
def test_damage_inside_the_archive_is_named(folder, tmp_path):
    whole = (folder / "whole.pt2").read_bytes()
    (tmp_path / "flipped.pt2").write_bytes(whole.replace(b'"nodes"', b'"n0des"'))
    with (
        zipfile.ZipFile(folder / "whole.pt2") as source,
        zipfile.ZipFile(tmp_path / "bare.pt2", "w") as bare,
    ):
        for name in (n for n in source.namelist() if "/weight_" not in n):
            bare.writestr(name, source.read(name))
    with zipfile.ZipFile(tmp_path / "saved.pt2", "w") as saved:
        saved.writestr("saved/data.pkl", b"")
    for name, message in (
        ("flipped", "checksum"),
        ("bare", "damaged"),
        ("saved", "holds no graph"),
    ):
        with pytest.raises(gaps.ModelError, match=message):
            gaps.find_gaps(tmp_path / f"{name}.pt2")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"PK\x03\x04" + bytes(100), "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"some text\n" * 99, "not an archive from torch.export.save"),
        (None, "No such file"),
    ],
)
def test_a_foreign_file_gets_one_line_from_both_commands(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.pt2").write_bytes(content)
    for words in (("inspect",), ("new", "project", "--for")):
        result = run(sys.executable, "-m", "opsmith", *words, "model.pt2", cwd=tmp_path)
        assert result.returncode == 2
        assert message in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "project").exists()

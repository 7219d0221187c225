"""No code from a model's file runs. Each hostile file here would create a marker file."""

import collections
import io
import json
import os
import pickle
import sys
import zipfile

import pytest
import torch
from click.testing import CliRunner
from helpers import write
from torch.export import Dim

from opsmith import gaps
from opsmith.cli import main
from opsmith.model.loading import Runtime

pytestmark = pytest.mark.slow

MARK = "open('marker', 'w').close()"
INPUTS, GRAPH = "data/sample_inputs/model.pt", "models/model.json"


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("marker",)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.table = torch.nn.Parameter(torch.ones(1)), torch.ones(1)

    def forward(self, x, named):
        airy = torch.special.airy_ai(torch.cat([x, x]))
        return airy * self.weight + self.table * named["k"]


def saved(value):
    torch.save(value, stream := io.BytesIO())
    return stream.getvalue()


@pytest.fixture(scope="module")
def clean():
    inputs = (torch.rand(4), {"k": torch.rand(1)})
    shapes = ({0: Dim("n", max=9)}, {"k": None})
    exported = torch.export.export(Model(), inputs, dynamic_shapes=shapes)
    torch.export.save(exported, stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        return {n.partition("/")[2]: archive.read(n) for n in archive.namelist()}


@pytest.fixture
def model_with(clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def model_with(change):
        with zipfile.ZipFile("model.pt2", "w") as archive:
            for name, data in (clean | change(clean)).items():
                archive.writestr(f"model/{name}", data)
        return "model.pt2"

    return model_with


def edited(old, new, name=GRAPH):
    def change(files):
        text = files[name].decode()
        assert old in text
        return {name: text.replace(old, new)}

    return change


def guarded(guard):
    return lambda files: {
        GRAPH: json.dumps(json.loads(files[GRAPH]) | {"guards_code": [guard]})
    }


def pickled_weight(files):
    change = edited(
        '"use_pickle": false',
        '"use_pickle": true',
        "data/weights/model_weights_config.json",
    )
    return change(files) | {"data/weights/weight_0": saved(Hostile())}


def opaque_constant(files):
    name = "data/constants/model_constants_config.json"
    (constant,) = json.loads(files[name])["config"].values()
    constant |= {"path_name": "opaque_obj_0", "use_pickle": True}
    return {
        name: json.dumps({"config": {"table": constant}}),
        "data/constants/opaque_obj_0": pickle.dumps(Hostile()),
    }


def second_model(files):
    renamed = {n.replace("/model", "/other"): data for n, data in files.items()}
    return renamed | {INPUTS.replace("model", "other"): saved(((Hostile(),), {}))}


KEY = json.dumps(json.dumps('["k"]'))[3:-3]
ENUM = [{"__enum__": True, "fqn": "antigravity:fly", "name": "x"}]
QUOTED_MARK = '"+str(open(bytes([109,97,114,107,101,114]),chr(119)))+"'
HOSTILE = {
    "sample inputs": (lambda _: {INPUTS: saved(((Hostile(),), {}))}, "posix.mkdir"),
    "a bare pickle": (lambda _: {INPUTS: pickle.dumps(Hostile())}, "posix.mkdir"),
    "a weight": (pickled_weight, "posix.mkdir"),
    "old weights": (
        lambda _: {"data/weights/model.pt": saved({"weight": Hostile()})},
        "posix.mkdir",
    ),
    "a constant": (opaque_constant, "custom object 'table'"),
    "a second model": (second_model, "posix.mkdir"),
    "a size": (edited('"expr_str": "', f'"expr_str": "{MARK} or '), "the size"),
    "a size in a string": (
        edited('"expr_str": "', '"expr_str": "sympify(\'exit()\') + '),
        "the size",
    ),
    "a guard": (guarded(f"{MARK} is None"), "the guard"),
    "a guard's method": (guarded("L['x'].numpy().tofile('marker')"), "the guard"),
    "a guard's message": (guarded(f"L['x'].size()[0] != '{QUOTED_MARK}'"), "the guard"),
    "a call": (
        edited("torch.ops.aten.special_airy_ai.default", "torch.os.abort"),
        "os.abort",
    ),
    "an operator on files": (
        edited("aten.special_airy_ai", "aten.from_file"),
        "from_file",
    ),
    "a name": (edited('"name": "x"', f'"name": "x={MARK}"'), "the name"),
    "an argument": (edited('["x", "named"]', f'["x", "named={MARK}"]'), "the name"),
    "an attribute": (
        edited('"parameter_name": "weight"', '"parameter_name": "w\\"+exit()+\\""'),
        "the name",
    ),
    "a key": (edited(KEY, KEY.replace("k", "'+exit()+'")), "the input"),
    "a module": (
        edited(KEY, json.dumps(json.dumps(json.dumps(ENUM)))[3:-3]),
        "antigravity.fly",
    ),
    "an example's key": (
        lambda _: {INPUTS: saved(((torch.rand(4), {QUOTED_MARK: torch.rand(1)}), {}))},
        "the input",
    ),
}


@pytest.mark.parametrize("place", HOSTILE)
def test_code_is_refused_by_name_and_does_not_run(model_with, tmp_path, place):
    change, named = HOSTILE[place]
    file = model_with(change)
    for words in (["inspect"], ["new", "project", "--for"]):
        result = CliRunner().invoke(main, [*words, file])
        assert result.exit_code == 2
        assert named in result.stderr and "--trust" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == [file]


@pytest.mark.parametrize("place", ["sample inputs", "a size"])
def test_with_trust_it_runs(model_with, tmp_path, place):
    result = CliRunner().invoke(
        main, ["inspect", model_with(HOSTILE[place][0]), "--quick", "--trust"]
    )
    assert "--for model.pt2 --trust" in result.stdout
    assert (tmp_path / "marker").exists()


def test_classes_load_once_their_module_is_named(model_with, tmp_path, monkeypatch):
    write(
        tmp_path / "house_types.py", "from subprocess import Popen\nclass Batch: pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    import house_types

    usual = [collections.defaultdict(list), collections.deque([1]), frozenset("a")]
    usual += [collections.OrderedDict(a=torch.ones(2).max(0)), torch.Size([1]), b"a"]
    inputs = saved(((house_types.Batch(), *usual), {}))
    file = model_with(lambda _: {INPUTS: inputs})
    del sys.modules["house_types"]
    with pytest.raises(
        gaps.ModelError, match=r"house_types\.Batch.*--import house_types"
    ):
        gaps.find_gaps(file)
    assert "house_types" not in sys.modules
    assert len(gaps.find_gaps(file, imports=["house_types"], quick=True)) == 1

    model_with(lambda _: {INPUTS: b"chouse_types\nPopen\n."})
    with pytest.raises(gaps.ModelError, match=r"house_types\.Popen"):
        gaps.find_gaps(file, imports=["house_types"])


def test_a_compiled_library_is_not_loaded(model_with):
    file = model_with(lambda _: {"data/aotinductor/model/a.so": b"no library"})
    assert [gap.operator for gap in gaps.find_gaps(file, quick=True)] == [
        "aten::special_airy_ai"
    ]


def test_real_sizes_guards_and_strings_are_data(tmp_path):
    class Varied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = torch.nn.ModuleDict({"a b-c (1)": torch.nn.Linear(2, 2)})

        def forward(self, x, named, mode):
            n = x.shape[0]
            torch._assert_async(x.sum() < 99, 'It\'s "large".\n')
            pairs = x.view(n // 2, 2)[: max(n - 3, 1)]
            with torch.autocast("cpu"):
                y = torch.vmap(torch.sin)(self.parts["a b-c (1)"](pairs))
            grown = torch.nn.functional.interpolate(x[None, None], scale_factor=1.5)
            return {"it's": y * n**0.5, "b": grown, "c": x.nonzero() + named["k é"]}

    inputs = (torch.rand(8), {"k é": torch.rand(1)}, "some mode")
    shapes = ({0: Dim.AUTO}, {"k é": None}, None)
    exported = torch.export.export(Varied(), inputs, dynamic_shapes=shapes)
    assert exported._guards_code
    torch.export.save(exported, tmp_path / "varied.pt2")
    loaded = Runtime((), ()).load(tmp_path / "varied.pt2")["model"]
    torch.testing.assert_close(loaded.module()(*inputs), exported.module()(*inputs))

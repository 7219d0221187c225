"""Each archive here is a project as the last release with that format generated it.

format_2 has a flat operator and another one. lock_1 has no flat one.
"""

import shutil
from pathlib import Path

import pytest
from helpers import files_of, replace, write

from opsmith.check import DescriptionError
from opsmith.pack import PackError, pack
from opsmith.project.reading import read_project
from opsmith.scaffold import Conflict, add_operator, new_project, sync_project

TOP = "my_ops::top(Tensor x, Scalar k) -> Tensor kept"


@pytest.fixture
def stored(tmp_path):
    def stored(name):
        shutil.unpack_archive(Path(__file__).with_name(f"{name}.tar.gz"), tmp_path)
        return tmp_path / name

    return stored


def append(file, text):
    file.write_text(file.read_text() + text)


def test_an_unedited_project_becomes_what_new_would_write(stored, tmp_path):
    folder, new = stored("format_2"), new_project(tmp_path / "new").folder
    add_operator(new, TOP, dtypes={"x": "float32,float16"}, bounded=["kept"])
    assert sync_project(folder).to_do == ()
    assert files_of(folder) == files_of(new)
    assert {p.name for p in folder.iterdir()} == {p.name for p in new.iterdir()}


def test_a_lowering_that_new_for_wrote_is_delegated_and_keeps_its_operators(stored):
    folder = stored("format_2")
    kept = "edge_config(torch.ops.aten.erfinv.default, torch.ops.aten.var.dim)"
    replace(folder / "my_ops/export.py", "edge_config()", kept)
    sync_project(folder)
    assert "RECIPE.partitioners" in files_of(folder)["my_ops/export.py"]
    project = read_project(folder)
    assert project.is_synced
    assert project.recipe == {"keep": ["aten::erfinv", "aten::var.dim"]}


@pytest.mark.slow
def test_every_kind_of_edit_still_acts_after_the_move(stored, checker):
    folder = stored("format_2")
    write(
        folder / "core/gain.h",
        '#include "kernel.h"\nnamespace my_ops::core { float gain(Input); }\n',
    )
    write(
        folder / "core/gain.cpp",
        '#include "gain.h"\nnamespace my_ops::core { float gain(Input) { return 3; } }\n',
    )
    write(
        folder / "core/one.cpp",
        "namespace my_ops { namespace core { int one() { return 1; } } }",
    )
    for name, old, new in [
        ("core/top.cpp", '"core/top.h"', '"core/top.h"\n#include "gain.h"'),
        (
            "core/top.cpp",
            "  return Status::success",
            "  gain({});\n  return Status::success",
        ),
        ("core/kernel.cpp", "void compute", "int one();\nvoid compute"),
        ("core/kernel.cpp", "* y.data[i]", "* y.data[i] * one()"),
        ("core/kernel.cpp", '"core/kernel.h"', '"core/gain.h"'),
        ("core/kernel.cpp", "= x.data[i]", "= gain(x) * x.data[i]"),
        (
            "CMakeLists.txt",
            "core/kernel.cpp",
            "core/kernel.cpp core/gain.cpp core/one.cpp",
        ),
        ("my_ops/reference.py", "return x +", "return 3 * x +"),
        ("my_ops/fake.py", "return x.new", "return y.new"),
        ("my_ops/gradient.py", "reference(*values)", "reference(*values) * 1"),
        ("my_ops/export.py", "partitioner=[]", "partitioner=None"),
        ("my_ops/model.py", "my_ops.scaled_add(x, y, 0.5)", "my_ops.half(x, y)"),
        ("runner/main.cpp", "int main(", "// Mine.\nint main("),
        ("opsmith.toml", "format = 2", "format = 2\ntolerance = 1e-3"),
    ]:
        replace(folder / name, old, new)
    append(folder / "my_ops/__init__.py", "half = lambda x, y: scaled_add(x, y, 0.5)\n")
    report = checker.check(folder, operator="scaled_add", until="gradients")
    assert report.ok, str(report)
    with pytest.raises(PackError, match="Run `opsmith sync"):
        pack(folder, folder / "app")

    assert "holds your own lowering" in " ".join(sync_project(folder).notes)
    after = files_of(folder)
    merged = after["my_ops/operators/scaled_add.py"]
    assert all(edit in merged for edit in ("3 * x", "y.new_empty", "(*values) * 1"))
    assert "// Mine." in after["generated/runner/main.cpp"]
    assert not {"core/kernel.cpp", "my_ops/reference.py", "my_ops/fake.py"} & {*after}
    assert read_project(folder).model.tolerance == 1e-3
    report = checker.check(folder, stage=["gradients", "runner"])
    assert report.ok, str(report)
    assert sync_project(folder).written == ()


@pytest.mark.slow
def test_format_1_passes_as_it_is_and_with_one_more_operator(stored, checker):
    folder = stored("format_1")
    replace(folder / "core/kernel.cpp", "= 2 * value;", "= 7 * value;")
    replace(folder / "ns/reference.py", "2 * value", "7 * value")
    report = checker.check(folder, until="fake")
    assert report.ok, str(report)

    add_operator(folder, "ns::more(Tensor x) -> Tensor")
    assert "7 * value" in files_of(folder)["core/op.cpp"]
    report = checker.check(folder, operator="op", stage=["gradients", "executorch"])
    assert report.ok, str(report)
    assert sync_project(folder).written == ()


@pytest.mark.parametrize(
    "addition",
    [
        'TABLE = __file__ + ".pt"\n',
        "def reference(): ...\n",
        "from .model import example\n",
    ],
)
def test_modules_that_cannot_be_joined_stay_as_they_are(stored, addition):
    folder = stored("format_2")
    append(folder / "my_ops/samples.py", addition)
    before = files_of(folder)
    sync_project(folder)
    after = files_of(folder)
    for name in ("my_ops/samples.py", "my_ops/reference.py", "my_ops/fake.py"):
        assert after[name] == before[name]
    assert (
        "from my_ops.samples import samples" in after["my_ops/operators/scaled_add.py"]
    )


def test_code_that_is_not_the_projects_is_left_alone(stored):
    folder = stored("format_2")
    others = {
        "app/selftest/call.txt": "",
        "app/CMakeLists.txt": "add_subdirectory(kernels)\n",
        "app/kernels/core/kernel.cpp": '#include "core/kernel.h"\nnamespace my_ops::core {}\n',
        "vendor/CMakeLists.txt": "add_library(theirs core/kernel.cpp)\n",
        "vendor/core/kernel.h": "namespace core {}\n",
        "vendor/all.h": '#include "core/kernel.h"\n',
    }
    for name, text in others.items():
        write(folder / name, text)
    sync_project(folder)
    assert others.items() <= files_of(folder).items()


def test_without_its_lock_nothing_is_taken_for_unedited(stored):
    folder = stored("format_2")
    (folder / "opsmith.lock").unlink()
    with pytest.raises(Conflict):
        sync_project(folder)
    sync_project(folder, overwrite=True)
    after = files_of(folder)
    assert "def backward" in after["my_ops/operators/scaled_add.py"]
    assert "opsmith-backup/bindings/torch.cpp.txt" in after
    assert not [name for name in after if name.startswith(("support/", "bindings/"))]


def test_the_description_keeps_what_its_author_decided(stored):
    file = stored("format_2") / "opsmith.toml"
    for old, new in [
        ('runner = "my_ops_runner"', "options = {FAST = true}"),
        ('model = "my_ops.model:example"\n', "# Not yet.\n"),
        ('"my_ops.samples:samples"', '"mine:calls"'),
        ('fake = "my_ops/fake.py"', 'fake = "my_ops/fake.py"  # Привет'),
    ]:
        replace(file, old, new)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("cp1251"))
    before = read_project(file).operators[0]
    sync_project(file)
    after, text = read_project(file).operators[0], file.read_bytes().decode("cp1251")
    for key in ("runner", "options", "model", "lower", "samples", "torch"):
        assert getattr(after, key) == getattr(before, key)
    assert text.count("mine:calls") == 1
    assert "# Not yet.\r\n" in text and "# Привет\r\n" in text
    assert not [word for word in ("layout", "[files]", "my_ops_torch") if word in text]


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("format_1", "bindings/torch.cpp", 'dense("x", x)', 'dense("input", x)'),
        ("format_1", "ns/__init__.py", '/ "build"', '/ "out" / "build"'),
        ("format_2", "bindings/torch.cpp", 'dense("y", y)', 'dense("other", y)'),
        ("format_2", "my_ops/__init__.py", '/ "build"', '/ "out"'),
    ],
)
def test_an_edit_that_cannot_move_is_a_conflict(stored, name, file, old, new):
    folder = stored(name)
    replace(folder / file, old, new)
    before = files_of(folder)
    with pytest.raises(Conflict, match=rf"hold edits: {file}\."):
        sync_project(folder)
    assert files_of(folder) == before
    sync_project(folder, overwrite=True)
    assert files_of(folder)[f"opsmith-backup/{file}.txt"] == before[file]
    assert not read_project(folder).is_outdated


@pytest.mark.parametrize(
    "name",
    ["core/scaled_add.cpp", "my_ops/operators/scaled_add.py", "generated/runner/npy.h"],
)
def test_a_file_that_is_in_the_way_is_not_overwritten(stored, name):
    folder = stored("format_2")
    write(folder / name, "# mine\n")
    before = files_of(folder)
    with pytest.raises((Conflict, DescriptionError), match=name):
        sync_project(folder)
    assert files_of(folder) == before


@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("ns/operators/f.py", b'"ab"', b'"a b"'),
        ("ns/operators/f.py", b"\n    return", b"\n        return"),
        ("core/f.cpp", b"\n\n", b"\n// begin: mine\n\n"),
    ],
)
def test_an_edit_of_white_space_is_kept(stored, is_migrated, name, old, new):
    folder = stored("lock_1")
    if is_migrated:
        sync_project(folder)
    assert read_project(folder).is_synced
    edited = (folder / name).read_bytes().replace(old, new, 1)
    assert edited != (folder / name).read_bytes()
    (folder / name).write_bytes(edited)
    add_a_dtype(folder)
    changes = sync_project(folder)
    assert (folder / name).read_bytes() == edited
    assert {"ns/operators/f.py", "core/f.cpp"} - {*changes.written} == {name}
    assert any(step.startswith(name) for step in changes.to_do)


def test_white_space_in_glue_is_an_edit_too(stored):
    folder = stored("lock_1")
    replace(folder / "bindings/torch.cpp", '\\"ab\\"', '\\"a b\\"')
    add_a_dtype(folder)
    with pytest.raises(Conflict, match=r"bindings/torch\.cpp"):
        sync_project(folder)


def add_a_dtype(folder):
    replace(
        folder / "opsmith.toml", '{w = "x"}', '{x = ["float32", "float16"], w = "x"}'
    )

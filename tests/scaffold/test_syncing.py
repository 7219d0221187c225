import json

import pytest
from click.testing import CliRunner
from helpers import files_of, replace

from opsmith.check import DescriptionError
from opsmith.cli import main
from opsmith.project.reading import read_project
from opsmith.scaffold import (
    ScaffoldError,
    add_operator,
    new_project,
    sync_project,
)

SCHEMAS = ["ns::one(Tensor x, float eps) -> Tensor", "ns::two(Tensor x) -> Tensor"]


@pytest.fixture
def folder(tmp_path):
    return new_project(tmp_path / "my projèct", SCHEMAS).folder


def change_schema(folder):
    replace(folder / "opsmith.toml", "float eps", "int rows")


def test_adding_gives_what_new_would_have(tmp_path, folder):
    third = "ns::three(Tensor table, Tensor rows) -> Tensor"
    dtypes = {"table": ["float32", "float16"], "rows": "int64"}
    add_operator(folder, third, dtypes=dtypes)
    whole = new_project(tmp_path / "whole", [*SCHEMAS, third], dtypes=dtypes).folder
    assert files_of(folder) == files_of(whole)


def test_files_that_hold_no_edit_follow_the_schema(tmp_path, folder):
    assert sync_project(folder).written == ()
    change_schema(folder)
    assert not read_project(folder).is_synced
    assert sync_project(folder).to_do == ()
    schemas = [SCHEMAS[0].replace("float eps", "int rows"), SCHEMAS[1]]
    assert files_of(folder) == files_of(new_project(tmp_path / "other", schemas).folder)


def test_the_authors_edits_stay_and_are_told_what_to_become(folder):
    own = ("core/one.cpp", "ns/operators/one.py")
    for name in own:
        replace(folder / name, "EDIT", "Mine")
    before = files_of(folder)
    change_schema(folder)
    kernel, python = sync_project(folder).to_do
    assert all(files_of(folder)[name] == before[name] for name in own)
    assert "void compute(Input x, int64_t rows, Output out)" in kernel
    assert python.startswith("ns/operators/one.py: follow the new schema")


def test_edited_glue_is_a_conflict_only_when_it_has_to_change(folder):
    replace(
        folder / "generated/bindings/torch.cpp", "// Registers", "// Mine. Registers"
    )
    assert "keeps your edit" in sync_project(folder).notes[0]
    change_schema(folder)
    before = files_of(folder)
    result = CliRunner().invoke(main, ["sync", str(folder)])
    assert (result.exit_code, files_of(folder)) == (1, before)
    assert "generated/bindings/torch.cpp" in result.stderr

    sync_project(folder, overwrite=True)
    after = files_of(folder)
    assert (
        after["opsmith-backup/generated/bindings/torch.cpp.txt"]
        == before["generated/bindings/torch.cpp"]
    )
    assert "int64_t rows" in after["generated/bindings/torch.cpp"]


def test_without_its_lock_a_project_loses_nothing(folder):
    replace(folder / "core/one.cpp", "EDIT", "Mine")
    (folder / "opsmith.lock").write_text("<<<<<<< HEAD")
    assert sync_project(folder).written == ("opsmith.lock",)
    assert "Mine" in (folder / "core/one.cpp").read_text()


def test_a_later_lock_is_refused(folder):
    (folder / "opsmith.lock").write_text(json.dumps({"format": 4}))
    with pytest.raises(DescriptionError, match=r"opsmith\.lock has format 4"):
        sync_project(folder)


def test_windows_line_ends_are_not_an_edit(folder):
    for name, text in files_of(folder).items():
        (folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    change_schema(folder)
    assert "generated/bindings/torch.cpp" in sync_project(folder).written


def test_a_removed_operator_leaves_only_its_edited_files(folder):
    replace(folder / "core/two.cpp", "EDIT", "Mine")
    replace(folder / "opsmith.toml", f'[[operators]]\nschema = "{SCHEMAS[1]}"', "")
    changes = sync_project(folder)
    assert [name for name in files_of(folder) if "two" in name] == ["core/two.cpp"]
    assert "core/two.cpp: no operator uses it" in changes.to_do[0]


@pytest.mark.parametrize(
    ("schema", "options", "reason"),
    [
        (SCHEMAS[0], {}, "has ns::one already"),
        ("other::one(Tensor x) -> Tensor", {}, "would both need"),
        ("ns::b(Tensor g, int n) -> Tensor", {"gradient_of": "one"}, "supplies n"),
        ("ns::b(Tensor x) -> Tensor", {"gradient_of": "one"}, "gradient of out"),
    ],
)
def test_a_refused_addition_writes_nothing(folder, schema, options, reason):
    before = files_of(folder)
    with pytest.raises(ScaffoldError, match=reason):
        add_operator(folder, schema, **options)
    assert files_of(folder) == before


@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-16"])
def test_adding_changes_nothing_of_the_authors(folder, encoding):
    description, glue = folder / "opsmith.toml", folder / "generated/bindings/torch.cpp"
    text = f"# Привет, мир\n{description.read_text()}".replace("\n", "\r\n")
    description.write_bytes(text.encode(encoding))
    description.chmod(0o600)
    glue.chmod(0o640)
    add_operator(folder, "ns::three(Tensor x) -> Tensor")
    added = description.read_bytes().decode(encoding).removeprefix(text)
    assert added == '\r\n[[operators]]\r\nschema = "ns::three(Tensor x) -> Tensor"\r\n'
    assert "three" in glue.read_text()
    assert [f.stat().st_mode & 0o777 for f in (description, glue)] == [0o600, 0o640]


def test_a_value_that_is_not_utf_8_is_ambiguous(folder):
    file = folder / "opsmith.toml"
    text = file.read_text().replace("float eps", "str mode='мир'")
    file.write_bytes(text.encode("cp1251"))
    with pytest.raises(DescriptionError, match=r"mode='\\xec\\xe8\\xf0.*ambiguous"):
        add_operator(folder, "ns::three(Tensor x) -> Tensor")
    assert file.read_bytes() == text.encode("cp1251")

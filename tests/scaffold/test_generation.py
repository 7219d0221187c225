import contextlib
import keyword
import random
import re
import sys
import tomllib
from importlib.resources import files

import pytest
import torch
from click.testing import CliRunner
from helpers import files_of, run, write
from hypothesis import given, settings
from hypothesis import strategies as st

from opsmith import cpp_dir
from opsmith.cli import main
from opsmith.project.entry import Entry
from opsmith.project.spellings import SPELLINGS
from opsmith.scaffold import ScaffoldError, new_project
from opsmith.scaffold.schema.blueprint import blueprints
from opsmith.scaffold.schema.entries import Request
from opsmith.scaffold.schema.parsing import parse_operator
from opsmith.scaffold.writing import TEMPLATE_SCHEMA, plan_new


@pytest.mark.parametrize(
    "schema",
    [
        "my_ops::scaled_add(Tensor x, Tensor y, float alpha) -> Tensor",
        "\t my_ops :: scaled_add( Tensor x ,Tensor\r\n y,float alpha )->( Tensor ) ;",
    ],
)
def test_the_generator_and_the_template_agree(tmp_path, schema):
    template = files_of(new_project(tmp_path / "template").folder)
    assert files_of(new_project(tmp_path / "generated", schema).folder) == template
    assert not any("begin: " in text for text in template.values())


def test_the_checked_in_template_is_what_its_sources_give(tmp_path):
    """If this fails, edit scaffold/render/templates or cpp/common, and run `make template`."""
    derived = plan_new(tmp_path, Request([TEMPLATE_SCHEMA])).files
    stored = {name: (cpp_dir("template") / name).read_text() for name in derived}
    assert stored == derived


def test_only_the_authors_files_are_outside_the_generated_folders(tmp_path):
    files = files_of(new_project(tmp_path / "p", dtypes={"x": "float32"}).folder)
    own = {name for name in files if "generated/" not in name}
    assert own == {
        *(".gitignore", "CMakeLists.txt", "README.md", "pyproject.toml"),
        *(
            "opsmith.toml",
            "opsmith.lock",
            "core/scaled_add.cpp",
            "tests/test_operator.py",
        ),
        *(
            f"my_ops/{n}.py"
            for n in ("__init__", "export", "model", "operators/scaled_add")
        ),
    }
    assert tomllib.loads(files["opsmith.toml"]).keys() == {
        "format",
        "python",
        "operators",
    }


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("", "cannot parse"),
        ("ns::op(Tensor x", "cannot parse"),
        ("ns::op(Tensor x, double d) -> Tensor", "d has the type double"),
        ("ns::op(Tensor x, int a=1, int b) -> Tensor", "Non-default positional"),
        ("op(Tensor x) -> Tensor", "needs a namespace"),
        ("aten::op(Tensor x) -> Tensor", "is PyTorch's"),
        ("ns::lambda(Tensor x) -> Tensor", "not be a Python keyword"),
        ("ns::op(Tensor x, Generator? g=None) -> Tensor", "Pass a seed"),
        ("ns::op(Tensor x) -> str", "returns a str"),
        ("ns::op(Tensor x, ...) -> Tensor", "variable number"),
        ("ns::op(Tensor x, Tensor x) -> Tensor", "named x"),
        ("ns::op(Tensor x) -> ()", "returns nothing and mutates nothing"),
        ("ns::op(Tensor(a) x) -> Tensor(a)", "views are not supported"),
        ("ns::op(Tensor x, int n='a') -> Tensor", "not of type int"),
        ("ns::op(Tensor x, int n=None) -> Tensor", "not of type int"),
        ("ns::op(Tensor x, str mode='caf\udce9') -> Tensor", "not UTF-8"),
        ("ns::op(" + "Tensor x, " * 1000 + ") -> Tensor", "longer than"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_an_unsupported_schema_is_refused_and_nothing_is_written(
    tmp_path, schema, reason
):
    result = CliRunner().invoke(
        main, ["new", str(tmp_path / "a/b"), "--schema", schema]
    )
    assert result.exit_code == 2
    assert reason in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "schema",
    [
        "op(Tensor x, double d, Generator? g=None) -> str",
        "ns::__op__(Tensor(a) x, Tensor x, int[][] n, ...) -> Tensor(a)",
        "ns::op(Tensor x, int! n, int m='a') -> ()",
        "aten::view",
    ],
)
def test_the_nearest_schema_is_accepted(schema):
    with pytest.raises(ScaffoldError) as refusal:
        parse_operator(schema)
    assert parse_operator(str(refusal.value).partition("that works is: ")[2])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--dtype z=int64", "No schema has a tensor named z"),
        ("--dtype x=complex64", "x cannot have the dtype 'complex64'"),
        ("--dtype x", "is not like"),
        ("--dtype x=y --dtype y=x", "follows itself"),
        ("--dtype out=int8,int16", "Nothing would choose"),
        ("--dtype x=any --dtype y=x", "No dtype can follow that of x"),
        ("--bounded x", "No schema has a result named x"),
        ("--gradient-of other", "has no operator other"),
    ],
)
def test_a_bad_option_is_refused_and_nothing_is_written(tmp_path, options, reason):
    command = ["new", str(tmp_path / "p"), "--schema", TEMPLATE_SCHEMA]
    result = CliRunner().invoke(main, [*command, *options.split()])
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert reason in result.stderr


def test_nine_in_ten_of_atens_schemas_are_accepted():
    table = files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    names = re.findall(r"^- func: ([\w.]+)", table.read_text(), re.MULTILINE)
    accepted = 0
    for name in random.Random(0).sample(names, 300):
        with contextlib.suppress(ScaffoldError):
            accepted += len(blueprints([Entry(f"aten::{name}")], "my_ops"))
    assert accepted >= 270


def test_only_a_new_or_empty_folder_is_used(tmp_path):
    notes = write(tmp_path / "used/notes.txt", "mine")
    with pytest.raises(ScaffoldError, match=r"not empty: it holds notes\.txt"):
        new_project(notes.parent)
    with pytest.raises(ScaffoldError, match="Not a directory"):
        new_project(notes)
    assert files_of(tmp_path) == {"used/notes.txt": "mine"}

    (tmp_path / "cloned/.git").mkdir(parents=True)
    for folder in (tmp_path / "cloned", tmp_path / "very/deep é/place"):
        new_project(folder)
        assert (folder / "opsmith.toml").is_file()
    assert not list(tmp_path.rglob(".opsmith-*"))

    write(tmp_path / "killed/.opsmith-a1/new/README.md", "half written")
    assert (new_project(tmp_path / "killed").folder / "opsmith.toml").is_file()


def test_generated_python_passes_the_linter(tmp_path):
    schema = "ns::op(Tensor x, Tensor? bias, int[] dims, float eps) -> (Tensor, Tensor)"
    folder = new_project(tmp_path / "p", schema).folder
    result = run(
        sys.executable, "-m", "ruff", "check", "--isolated", "--select=E,F", folder
    )
    assert result.returncode == 0, result.stdout


NAMES = [
    *keyword.kwlist,
    "new",
    "int",
    "self",
    "out",
    "out_",
    "torch",
    "EOF",
    "eof",
    "i",
]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(NAMES), unique=True, max_size=6),
    st.lists(st.sampled_from(sorted(SPELLINGS)), min_size=6, max_size=6),
    st.integers(0, 6),
)
def test_any_names_give_schemas_that_pytorch_takes_and_distinct_variables(
    names, types, star
):
    arguments = [f"{type} {name}" for type, name in zip(types, names, strict=False)]
    if star < len(arguments):
        arguments.insert(star, "*")
    operator, _ = parse_operator(
        f"ns::op({', '.join(['Tensor x', *arguments])}) -> Tensor"
    )
    for schema in (operator.schema, operator.kernel.schema, operator.kernel.out_schema):
        parsed = [argument.name for argument in torch._C.parse_schema(schema).arguments]
        assert len(set(parsed)) == len(parsed)
    cpp = [argument.cpp for argument in operator.arguments] + operator.kernel.outs
    python = [argument.python for argument in operator.arguments]
    assert len(set(cpp)) == len(cpp)
    assert len(set(python)) == len(python) == len(names) + 1
    assert not any(map(keyword.iskeyword, python))

import json
import sys

import pytest
from click.testing import CliRunner
from helpers import run, write

import opsmith
from opsmith.build import build_project
from opsmith.cli import main

IMPLICIT = "CompositeImplicitAutograd"


def dispatch(*words):
    return CliRunner().invoke(main, ["dispatch", *words])


def dispatch_in_a_process(*words):
    return run(sys.executable, "-m", "opsmith", "dispatch", *words)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    project = tmp_path_factory.mktemp("libraries")
    write(
        project / "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.28)
        project(libraries LANGUAGES CXX)
        add_library(crashes SHARED crashes.cpp)
        add_library(greets SHARED greets.cpp)
        """,
    )
    write(
        project / "crashes.cpp", "#include <csignal>\nint done = std::raise(SIGSEGV);"
    )
    write(project / "greets.cpp", '#include <cstdio>\nint done = std::puts("hello");')
    stable = build_project(opsmith.cpp_dir("dispatcher"), targets=["demo_stable"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSMITH_CACHE", str(tmp_path_factory.mktemp("cache")))
        return {**build_project(project).files, **stable.files}


def test_it_prints_the_winner_its_place_and_the_reason():
    result = dispatch("aten::linear", "--key", "autogradcpu")
    text = " ".join(result.stdout.split())
    assert result.exit_code == 0
    assert f"AutogradCPU {IMPLICIT} Register{IMPLICIT}" in text
    assert "Gradients come from the operators that it calls" in text


def test_only_all_and_json_show_rare_keys():
    assert "SparseCsrXLA" not in dispatch("aten::linear").stdout
    assert "SparseCsrXLA" in dispatch("aten::linear", "--all").stdout
    table = json.loads(dispatch("aten::linear", "--json").stdout)["table"]
    assert table["SparseCsrXLA"]["source"] == IMPLICIT


@pytest.mark.parametrize(
    "words",
    [
        "--register SparseCPU Math --json",
        "--json --register SparseCPU --register Math",
        "--register=SparseCPU Math --json",
    ],
)
def test_register_takes_several_keys(words):
    answer = json.loads(dispatch(*words.split()).stdout)
    sources = {key: row["source"] for key, row in answer["table"].items()}
    assert answer["registered"] == ["SparseCPU", IMPLICIT]
    assert [sources[key] for key in ("CPU", "AutogradOther", "Tracer", "Fake")] == [
        *(IMPLICIT, "ambiguous", "fallback", None)
    ]


@pytest.mark.parametrize(
    "words", ["aten::linear --register XLA", "--register XLA aten::linear"]
)
def test_the_operator_may_come_before_or_after_the_keys(words):
    answer = json.loads(dispatch(*words.split(), "--json").stdout)
    assert list(answer["changed"]) == ["AutogradXLA", "XLA"]
    assert answer["changed"]["XLA"]["source"] == IMPLICIT


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--json", "Name an operator"),
        ("aten::lineer", "Did you mean aten::linear"),
        ("--register CPU Autogard", "Did you mean Autograd"),
        ("aten::linear --key Math", "alias key"),
        ("aten::linear --register", "requires an argument"),
        ("aten::linear --library missing.so", "missing.so"),
        (f"aten::linear --library {__file__}", "does not load"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_input_gets_a_message_and_status_2(words, message):
    result = dispatch(*words.split(maxsplit=2))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_with_json_the_message_is_also_the_one_document():
    result = dispatch("aten::lineer", "--json")
    assert result.exit_code == 2
    assert "Did you mean aten::linear" in json.loads(result.stdout)["error"]


def test_a_librarys_operator_is_explained_in_json_and_nothing_else(libraries):
    result = dispatch_in_a_process(
        *("demo_stable::squared_norm", "--json"),
        *("--library", libraries["greets"], "--library", libraries["demo_stable"]),
    )
    row = json.loads(result.stdout)["table"]["CPU"]
    assert row["source"] == "CPU" and "stable.cpp:" in row["location"]
    assert "hello" in result.stderr


def test_without_an_operator_it_lists_the_librarys(libraries):
    result = dispatch_in_a_process("--library", libraries["demo_stable"])
    assert result.returncode == 2
    assert "demo_stable::length, demo_stable::squared_norm" in result.stderr


def test_a_library_that_crashes_on_load_gets_an_error(libraries):
    result = dispatch_in_a_process("aten::linear", "--library", libraries["crashes"])
    assert (result.returncode, result.stdout) == (2, "")
    assert "libcrashes" in result.stderr and "SIGSEGV" in result.stderr
    assert "Traceback" not in result.stderr

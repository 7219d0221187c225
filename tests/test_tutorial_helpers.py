import gc
import os
import sys
from pathlib import Path

import pytest
import torch

from opsmith import OpsmithError
from opsmith.tutorial import Table, expect_error, folder, lasting_library, run, shell


def test_expect_error_prints_the_native_log_and_the_exception(capsys):
    with expect_error("the cause"):
        os.write(2, b"the ")
        print("cause", file=sys.stderr)
        raise RuntimeError("0x14")
    assert capsys.readouterr().out == "the cause\nRuntimeError: 0x14\n"


def test_expect_error_fails_without_the_expected_error(monkeypatch):
    # The notebook tests import it, and a notebook only warns.
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with pytest.raises(AssertionError, match="there was none"), expect_error("x"):
        pass
    with pytest.raises(AssertionError, match="containing 'this'"), expect_error("this"):
        raise ValueError("that")


def test_run_shows_the_command_and_checks_how_it_ended(capsys):
    run("/bin/sh", "-c", "echo hi >&2; exit 3", status=3, containing="hi")
    assert capsys.readouterr().out == "$ sh -c 'echo hi >&2; exit 3'\nhi\n"
    with pytest.raises(AssertionError, match="exited with status 1"):
        run("false")
    with pytest.raises(AssertionError, match="did not print 'hi'"):
        run("true", containing="hi")


def test_output_is_recognized_in_a_notebooks_colours_and_at_any_width():
    line = r"printf '\033[32mpassed\033[0m  values\nreads past the\n     end'"
    shell(line, containing=["passed  values", "past the end"])
    with pytest.raises(AssertionError, match="did not print 'theend'"):
        shell(line, containing="theend")


def test_shell_shows_the_line_as_typed_and_a_failure(capsys):
    shell("X='a b'; printf \"$X\"; exit 1", status=1, containing=["a", "b"])
    assert capsys.readouterr().out == (
        "$ X='a b'; printf \"$X\"; exit 1\na b\n(exit status 1)\n"
    )
    with pytest.raises(AssertionError, match="did not print 'c'"):
        shell("echo a", containing=["a", "c"])


def test_a_table_aligns_its_text_and_escapes_its_html():
    table = Table(["kernel", "ms"], [["<b>", 12.5]])
    assert repr(table) == "kernel    ms\n<b>     12.5"
    assert "&lt;b&gt;" in table._repr_html_()
    with pytest.raises(ValueError, match="shorter"):
        Table(["kernel", "ms"], [["lost"]])


def test_a_cell_that_runs_again_keeps_its_operator_and_takes_the_new_kernel():
    def cell(schema, step):
        library = lasting_library("lasting")
        library.define(schema)
        library.impl("add", lambda x: x + step, "CPU")
        return torch.ops.lasting.add.default

    first = cell("add(Tensor x) -> Tensor", 1)
    gc.collect()
    assert cell("add(Tensor x)->Tensor", 2) is first
    assert first(torch.zeros(())) == 2
    with pytest.raises(OpsmithError, match=r"add\(Tensor x\) -> Tensor.*restart"):
        cell("add(Tensor y) -> Tensor", 3)


def test_a_second_run_gets_the_same_path_and_loses_no_edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder._first_directory.cache_clear()
    folder.enter_empty_folder()
    first = Path.cwd()
    Path("kernel.cpp").write_text("mine")
    folder.enter_empty_folder()
    assert Path.cwd() == first and not any(first.iterdir())
    assert [each.read_text() for each in tmp_path.rglob("kernel.cpp")] == ["mine"]

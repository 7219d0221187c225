"""A command that is ended, or that meets another, writes all or nothing."""

import multiprocessing
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import files_of, replace

from opsmith.project.reading import read_project
from opsmith.scaffold import add_operator, new_project, sync_project

# The children only write files, which no thread of this process can hinder.
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

SCHEMAS = [
    f"ns::{name}(Tensor x) -> Tensor" for name in ("one", "two", "three", "four")
]


def ended_by(number, renames, command):
    """Run a command in a child that gets a signal after so many renames."""

    def child():
        rename, done = Path.replace, []

        def counted(source, target):
            done.append(rename(source, target))
            if len(done) == renames:
                os.kill(os.getpid(), number)

        Path.replace = counted
        command()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode == -number


@pytest.fixture
def folder(tmp_path):
    return new_project(tmp_path / "project", SCHEMAS[:2]).folder


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_new_finishes_or_can_be_run_again(tmp_path, number):
    assert ended_by(number, 5, lambda: new_project(tmp_path / "cut"))
    if number == signal.SIGKILL:
        new_project(tmp_path / "cut")
    assert files_of(tmp_path / "cut") == files_of(new_project(tmp_path / "all").folder)


def test_the_next_command_undoes_an_addition_that_was_killed_at_any_point(folder):
    before = files_of(folder)
    whole = shutil.copytree(folder, folder.with_name("whole"))
    renames = 1 + len(add_operator(whole, SCHEMAS[2]).written)
    for count in (1, 2, renames // 2, renames):
        assert ended_by(signal.SIGKILL, count, lambda: add_operator(folder, SCHEMAS[2]))
        assert "undone" in sync_project(folder).notes[0]
        assert files_of(folder) == before
    assert ended_by(signal.SIGTERM, 2, lambda: add_operator(folder, SCHEMAS[2]))
    assert files_of(folder) == files_of(whole)


def test_undoing_spares_a_file_that_was_edited_since(folder):
    assert ended_by(signal.SIGKILL, 2, lambda: add_operator(folder, SCHEMAS[2]))
    replace(folder / "opsmith.toml", "ns::three", "ns::mine")
    assert "core/mine.cpp" in sync_project(folder).written


def test_two_additions_take_turns(folder):
    start = threading.Barrier(2)

    def add(schema):
        start.wait()
        add_operator(folder, schema)

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, SCHEMAS[2:]))
    schemas = [entry.schema for entry in read_project(folder).entries]
    assert sorted(schemas) == sorted(SCHEMAS)
    in_order = new_project(folder.with_name("in order"), schemas).folder
    assert files_of(folder) == files_of(in_order)

import signal
import subprocess
import sys

import pytest
import torch
from helpers import replace, write

from opsmith.check import watching
from opsmith.project.reading import read_project
from opsmith.scaffold import add_operator, new_project

WAITING = "Watching for changes. Press Ctrl-C to stop.\n"


@pytest.mark.slow
def test_each_change_gets_the_verdict_of_a_plain_check(project):
    write(
        project / "opsmith.toml",
        """
        format = 3

        [python]
        module = "shift"

        [[operators]]
        name = "demo::shift"
        reference = "shift:reference"
        samples = "shift:stored"

        [[operators]]
        name = "demo::twice"
        reference = "shift:doubled"
        samples = "shift:vectors"
        files = {kernel = "twice.py"}
        """,
    )
    write(
        project / "twice.py",
        """
        import torch
        torch.library.define("demo::twice", "(Tensor x) -> Tensor")
        torch.library.impl("demo::twice", "CPU", lambda x: x + x)
        """,
    )
    with (project / "shift.py").open("a") as file:
        file.write(
            "import twice\n"
            "doubled, vectors = lambda x: 2 * x, lambda: [(torch.randn(3),)]\n"
            "stored = lambda: torch.load(__file__.removesuffix('y') + 't')\n"
        )
    torch.save([(torch.randn(3),)], project / "shift.pt")
    command = [sys.executable, "-m", "opsmith", "check", "--watch", "--until", "values"]
    with subprocess.Popen(
        [*command, project], stdout=subprocess.PIPE, text=True
    ) as watch:

        def next_round():
            lines = iter(watch.stdout.readline, "")
            return "".join(iter(lambda: next(lines), WAITING))

        try:
            assert "All is well" in next_round()
            replace(project / "shift.py", "x + by)", "x - by)")
            assert "wrong-values" in next_round()
            replace(project / "shift.py", "x - by)", "x + by)")
            assert "All is well" in next_round()
            torch.save([("no tensor",)], project / "shift.pt")
            assert "All is well" not in next_round()
            replace(project / "twice.py", "x + x", "x * 2")
            said = next_round()
            assert "Checking demo::twice first" in said and "That passed" in said
            assert "failed" in said and "All is well" not in said
            replace(project / "opsmith.toml", "[python]", "[pyton]")
            assert "Did you mean python?" in next_round()
            watch.send_signal(signal.SIGINT)
            assert watch.wait(timeout=60) == 0
        finally:
            watch.kill()


def test_any_file_counts_but_those_of_tools(tmp_path):
    folder, outside = tmp_path / "project", write(tmp_path / "data/table.npy", "1")
    gone = write(folder / "weights/no suffix", "1")
    (folder / "linked").symlink_to(outside.parent)
    watcher = watching.Watcher(folder)
    for name in (".git/index", "__pycache__/a.pyc", "a.py~", "out/CMakeCache.txt"):
        write(folder / name, "")
    gone.unlink()
    write(outside, "22")
    added = write(folder / ".settings/new.json", "{}")
    assert watcher.wait() == {gone, added, folder / "linked/table.npy"}


def test_a_save_that_is_under_way_is_waited_for(tmp_path, monkeypatch):
    watcher, file = watching.Watcher(tmp_path), write(tmp_path / "kernel.cpp", "")
    rest = ["half", "the whole"]
    monkeypatch.setattr(
        watching.time, "sleep", lambda _: rest and write(file, rest.pop(0))
    )
    assert watcher.wait() == {file}
    assert not rest and not watcher.is_source_edited()


def test_the_operators_that_an_edit_can_affect(tmp_path):
    schemas = [f"ns::{name}(Tensor x) -> Tensor" for name in ("one", "two")]
    folder = new_project(tmp_path / "p", schemas).folder
    add_operator(folder, "ns::back(Tensor g, Tensor x) -> Tensor", gradient_of="two")

    def affected(*names):
        return watching.affected(read_project(folder), {folder / n for n in names})

    assert affected("core/one.cpp") == ["ns::one"]
    assert affected("core/back.cpp") == ["ns::two", "ns::back"]
    assert affected("core/one.cpp", "CMakeLists.txt") == []

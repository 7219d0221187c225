"""What was written or stored with a release still works."""

import shutil
from pathlib import Path

import torch

import opsmith
from opsmith.scaffold import new_project


def test_a_pickled_model_opens():
    # Never write this file again. It names opsmith.aqlm.linear, and holds an 8-bit and a
    # 4-bit layer in packed format 1, with the output that they gave when they were saved.
    stored = torch.load(Path(__file__).parent / "aqlm/format_1.pt", weights_only=False)
    torch.testing.assert_close(stored["model"](stored["input"]), stored["output"])


def test_a_copy_of_the_template_is_a_whole_project(tmp_path):
    def names(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder) for path in files}

    copy = shutil.copytree(opsmith.cpp_dir("template"), tmp_path / "copy")
    assert names(copy) >= names(new_project(tmp_path / "new").folder)
    assert Path("generated/cmake/aarch64-linux.cmake") in names(copy)

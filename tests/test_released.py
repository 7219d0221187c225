"""What was written or stored with a release still works."""

import importlib
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from aqlm_layers import random_layer

import opsmith
from opsmith._moved import MOVED
from opsmith.aqlm import AQLMLinear
from opsmith.aqlm.layer.operator import load_torch_kernels
from opsmith.scaffold import new_project


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_has_its_old_name_too(old):
    load_torch_kernels()  # aqlm.checking is imported only after its library.
    parent, _, name = old.rpartition(".")
    moved = importlib.import_module(MOVED[old])
    assert importlib.import_module(old) is moved
    assert getattr(importlib.import_module(parent), name) is moved


def test_a_pickled_layer_opens():
    layer, x = AQLMLinear.from_codes(**random_layer(3, 2)), torch.randn(16)
    new, old = b"opsmith.aqlm.layer.linear\n", b"opsmith.aqlm.linear\n"
    stored = pickle.dumps(layer, protocol=2)
    assert new in stored
    assert torch.equal(pickle.loads(stored.replace(new, old))(x), layer(x))


def test_a_copy_of_the_template_is_a_whole_project(tmp_path):
    def names(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder) for path in files}

    copy = shutil.copytree(opsmith.cpp_dir("template"), tmp_path / "copy")
    assert names(copy) >= names(new_project(tmp_path / "new").folder)
    assert Path("generated/cmake/aarch64-linux.cmake") in names(copy)

"""The package as users get it: in another environment, far from the checkout.

The environment borrows this one's dependencies, since PyTorch alone can be gigabytes.
"""

import json
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import ROOT, run, write

from opsmith.system.digests import file_digest

pytestmark = pytest.mark.slow


def succeed(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(folder, requirement):
    """Return the new environment's `opsmith` command, and its package's folder."""
    venv.create(folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    succeed(*pip, "install", "--no-deps", "--no-compile", requirement)
    (packages,) = folder.glob("lib/*/site-packages")
    write(packages / "borrowed.pth", sysconfig.get_path("purelib"))
    return folder / "bin/opsmith", packages / "opsmith"


def contents(package):
    files = (
        f for f in package.rglob("*") if f.is_file() and "__pycache__" not in f.parts
    )
    return {file.relative_to(package): file_digest(file) for file in files}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """`build` makes the sdist, and then the wheel from that."""
    folder = tmp_path_factory.mktemp("dist")
    succeed(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return folder


@pytest.fixture(scope="module")
def from_wheel(dist, tmp_path_factory):
    return install(tmp_path_factory.mktemp("my env"), *dist.glob("*.whl"))


def test_the_wheel_has_every_file_and_its_command_finds_them(from_wheel, tmp_path):
    """The checkout's files are what the other tests run, so they need not run again."""
    command, package = from_wheel
    before = contents(package)
    cpp = {Path("cpp", name): digest for name, digest in contents(ROOT / "cpp").items()}
    built = {name for name in cpp if "build" in name.parts}
    wanted = contents(ROOT / "python/opsmith") | {n: cpp[n] for n in cpp.keys() - built}
    assert before == wanted

    def inside(*words):
        return succeed(*words, cwd=tmp_path, env={"PYTHONPATH": ""})

    code = "import opsmith; print(opsmith.cpp_dir('aqlm'))"
    assert inside(command.with_name("python"), "-c", code).strip() == str(
        package / "cpp/aqlm"
    )
    schema = "my::blend(Tensor a, Tensor b, float t) -> Tensor"
    inside(command, "new", "blend", "--schema", schema)
    assert json.loads(inside(command, "check", "blend", "--until", "values", "--json"))[
        "ok"
    ]
    assert contents(package) == before


def test_a_git_url_installs_the_same_files(dist, from_wheel, tmp_path, require):
    require("program:git")
    shutil.unpack_archive(*dist.glob("*.tar.gz"), tmp_path / "source")
    (clone,) = (tmp_path / "source").iterdir()
    git = (
        "git",
        "-C",
        clone,
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@localhost",
    )
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        succeed(*git, *words)

    command, package = install(tmp_path / "env", f"git+{clone.as_uri()}")
    assert contents(package) == contents(from_wheel[1])
    succeed(command, "new", tmp_path / "project", cwd=tmp_path)
    assert (tmp_path / "project/CMakeLists.txt").is_file()

"""A pass is reused while all that it read is unchanged, and never after."""

import os
import sys

import pytest
from helpers import replace, run, write

from opsmith.check import Checker, execution
from opsmith.pack import pack
from opsmith.scaffold import new_project
from opsmith.system.forking import Server

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="nothing is reused there"
)

BODY = "return (x + by).contiguous()"


def ran(report):
    """Name the steps that were not reused."""
    assert report.ok, str(report)
    steps = (s for s in report.stages if s.status == "passed" and s.operator)
    return {(s.name, s.operator) for s in steps if not s.reused}


# Each gives the number in DATA/value, or 0 if there is no DATA/more.
READERS = {
    "open": "int(open(DATA + '/value').read())",
    "libc": "int(os.read(ctypes.CDLL(None).open(os.fsencode(DATA + '/value'), 0), 9))",
    "program": "int(subprocess.check_output('cat value', shell=True, cwd=DATA))",
    "bare program": "int(subprocess.check_output(['/bin/cat', DATA + '/value'], env={}))",
    "link": "int(open(os.path.realpath(DATA + '/link') + '/value').read())",
    "listing": "len(os.listdir(DATA + '/empty'))",
    "probe": "os.path.exists(DATA + '/more')",
    "module": "__import__('elsewhere').VALUE",
    "shadowed module": "getattr(__import__('colorsys'), 'VALUE', 0)",
    "variable": "int(os.environ['BIAS'])",
}


@pytest.mark.parametrize("reader", READERS)
def test_a_change_to_what_was_read_fails_the_next_check(
    checker, project, tmp_path, monkeypatch, reader
):
    data = tmp_path / "data"
    files = [write(data / name, "0") for name in ("value", "v0/value")]
    files.append(write(data / "elsewhere.py", "VALUE = 0"))
    write(data / "v1/value", "1")
    (data / "empty").mkdir()
    (data / "link").symlink_to("v0")
    monkeypatch.setenv("BIAS", "0")
    opening = (
        f"import ctypes, os, subprocess, sys, torch\nDATA = {str(data)!r}\n"
        "sys.path.insert(0, DATA)\nsys.modules.pop('colorsys', None)\n"
        f"BIAS = {READERS[reader]}\n"
    )
    replace(project / "shift.py", "import torch\n", opening)
    replace(project / "shift.py", BODY, "return (x + by + BIAS).contiguous()")
    replace(
        project / "opsmith.toml",
        "[python]",
        'skip = ["sizes", "threads", "leaks"]\n[python]',
    )
    assert ran(checker.check(project, until="values"))
    assert bool(ran(checker.check(project, until="values"))) == (
        reader == "bare program"
    )

    if reader == "variable":
        monkeypatch.setenv("BIAS", "1")
    elif reader == "link":
        (data / "link").unlink()
        (data / "link").symlink_to("v1")
    elif reader in ("listing", "probe", "shadowed module"):
        name = {"listing": "empty/a", "probe": "more"}.get(reader, "colorsys.py")
        write(data / name, "VALUE = 1")
    else:
        for file in files:  # Neither the size nor the time stamp gives it away.
            before = file.stat()
            replace(file, "0", "1")
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert checker.check(project, until="values").failure.name == "values"


def test_what_was_not_read_changes_nothing(checker, project):
    counter = 'import torch\nopen(__file__ + ".log", "a").write("x")\n'
    replace(project / "shift.py", "import torch\n", counter)
    assert ran(checker.check(project, until="load"))
    for name in ("report.json", "build/Makefile", "README.md"):
        write(project / name, "new")
    (project / "shift.py").touch()
    assert not ran(checker.check(project, until="load"))
    assert (project / "shift.py.log").read_text() == "x"
    assert ran(checker.check(project, until="load", fresh=True))


def test_a_file_that_changed_while_it_ran_is_read_again(checker, project):
    file = write(project / "value", "0")
    racing = (
        f"import torch\nassert open({str(file)!r}).read() == '0'\n"
        f"open({str(file)!r}, 'w').write('1')\n"
    )
    replace(project / "shift.py", "import torch\n", racing)
    assert checker.check(project, until="load").ok
    assert not checker.check(project, until="load").ok


def test_a_failure_takes_the_pass_away(checker, project, tmp_path):
    # Whether this write succeeds is nothing that the check reads.
    target = tmp_path / "folder/log"
    target.parent.mkdir()
    replace(
        project / "shift.py",
        "import torch\n",
        f"import torch\nopen({str(target)!r}, 'w')\n",
    )
    assert checker.check(project, until="load").ok
    target.unlink()
    target.parent.rmdir()
    assert not checker.check(project, until="load", fresh=True).ok
    assert not checker.check(project, until="load").ok


def test_another_setting_or_version_runs_it_again(
    checker, project, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    assert ran(checker.check(project, until="load"))
    replace(project / "opsmith.toml", "[python]", "tolerance = 0.1\n[python]")
    assert ran(checker.check(project, until="load"))
    assert not ran(checker.check(project, until="load"))
    write(tmp_path / "numpy-99.dist-info/RECORD", "")
    monkeypatch.delenv("OPSMITH_FORK_SERVERS")  # It gets a server that no test needs.
    with Checker() as own:
        assert ran(own.check(project, until="load"))


@pytest.mark.slow
def test_sources_headers_libraries_and_the_compiler(checker, tmp_path, monkeypatch):
    folder, kernel = new_project(tmp_path / "p").folder, "core/scaled_add.cpp"
    header = write(tmp_path / "bias.h", "#ifndef BIAS\n#define BIAS 0\n#endif\n")
    outside = write(tmp_path / "outside.c", "int outside() { return 0; }")
    library = ("cc", "-shared", "-fPIC", outside, "-o", tmp_path / "liboutside.so")
    compiler = write(tmp_path / "compiler", '#!/bin/sh\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    run(*library)
    declared = f'#include "{header}"\nextern "C" int outside();\nnamespace my_ops'
    replace(folder / kernel, "\nnamespace my_ops", f"\n{declared}")
    replace(folder / kernel, "= x.data[i]", "= BIAS + outside() + x.data[i]")
    link = (
        f'target_link_libraries(my_ops_core PRIVATE "{tmp_path}/liboutside.so")\n# EDIT'
    )
    replace(folder / "CMakeLists.txt", "# EDIT", link)
    quick = 'skip = ["sizes", "threads", "leaks"]\n[build]\nexecutorch = []\n[python]'
    replace(folder / "opsmith.toml", "[python]", quick)
    monkeypatch.setenv("CXX", str(compiler))

    for file, old, new in [
        (folder / kernel, "= BIAS", "= 1 + BIAS"),
        (header, "BIAS 0", "BIAS 1"),
        (outside, "return 0", "return 1"),
        (folder / "my_ops/operators/scaled_add.py", '"alpha": 0.5', '"beta": 0.5'),
        (compiler, "c++", "c++ -DBIAS=1"),
    ]:
        assert checker.check(folder, until="values").ok
        assert not ran(checker.check(folder, until="values"))
        for before, after in ((old, new), (new, old)):
            replace(file, before, after)
            if file == outside:
                run(*library)
            if after == new:
                assert checker.check(folder, until="values").failure.name == "values"


@pytest.mark.slow
def test_the_model_is_judged_by_itself_and_pack_repeats_nothing(checker, tmp_path):
    folder = new_project(tmp_path / "p").folder
    replace(folder / "opsmith.toml", '-> Tensor"', '-> Tensor"\ntolerance = 0.5')
    assert checker.check(folder).ok
    replace(
        folder / "generated/bindings/executorch.cpp",
        "namespace {",
        "int x;\nnamespace {",
    )
    assert not {name for name, _ in ran(checker.check(folder))} & {"values", "compile"}

    # The lowered model is now two per cent off.
    off = "    exported.graph_module.graph.find_nodes(op='call_function', target=torch.ops.my_ops"
    off += ".scaled_add.default)[0].update_arg(2, 0.51)\n    edge = "
    replace(folder / "my_ops/export.py", "    edge = ", off)
    failure = checker.check(folder).failure
    assert (failure.name, failure.operator) == ("executorch", "model")
    assert failure.finding.file == "my_ops/export.py"
    replace(folder / "opsmith.toml", "[python]", "[model]\ntolerance = 0.1\n[python]")
    assert {whose for _, whose in ran(checker.check(folder))} == {"model"}

    packed = pack(folder, folder / "app")
    assert not ran(packed.report) and "model.pte" in packed.files
    assert "tolerance 0.1" in (folder / "app/selftest/call.txt").read_text()


def test_a_stage_brings_what_it_needs_and_no_more(checker, project):
    report = checker.check(project, stage="gradients")
    assert {name for name, _ in ran(report)} == {"load", "values", "gradients"}
    assert "fake" in report.untried


@pytest.mark.parametrize("preload", [False, True])
def test_a_check_that_reuses_all_imports_only_if_asked(
    checker, project, monkeypatch, preload
):
    assert checker.check(project, until="values").ok
    steps = []
    monkeypatch.setattr(Server, "prepare", lambda _, more: steps.extend(more))
    # Or a busy machine's idle build would be taken for one that compiles.
    monkeypatch.setattr(execution, "_IDLE_BUILD_SECONDS", 600)
    with Checker(preload=preload) as another:
        assert not ran(another.check(project, until="values"))
    assert bool(steps) == preload

import json
import sys

import pytest
from click.testing import CliRunner
from helpers import replace, run

from opsmith.check import STAGES
from opsmith.cli import main
from opsmith.project.description import DescriptionError
from opsmith.project.reading import read_project

OPSMITH = (sys.executable, "-m", "opsmith")


@pytest.mark.slow
def test_json_is_all_that_standard_output_holds(project):
    replace(project / "shift.py", "import torch\n", "import torch\nprint('chatter')\n")
    passed = run(*OPSMITH, "check", "--json", "--until", "load", cwd=project)
    replace(project / "shift.py", "x + by)", "x - by)")
    failed = run(*OPSMITH, "check", "--json", "--until", "values", project)
    assert (passed.returncode, failed.returncode) == (0, 1)

    assert json.loads(passed.stdout)["ok"] is True
    report = json.loads(failed.stdout)
    assert report["ok"] is False
    assert [stage["name"] for stage in report["stages"]] == list(STAGES)
    values = report["stages"][STAGES.index("values")]
    assert values["status"] == "failed"
    assert values["seconds"] > 0 and "is wrong" in values["cause"] and values["fix"]


def test_an_unusable_call_exits_with_2(tmp_path, project):
    result = CliRunner().invoke(main, ["check", str(tmp_path), "--json"])
    assert result.exit_code == 2
    assert "no opsmith.toml" in json.loads(result.stdout)["error"]
    for words in (["--until", "nowhere"], ["--watch", "--json"], ["--timeout", "0"]):
        assert CliRunner().invoke(main, ["check", str(project), *words]).exit_code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_description_reads_the_same_however_it_was_saved(project, encoding, newline):
    clean, file = read_project(project).shared, project / "opsmith.toml"
    file.write_bytes(
        f"# café\n{file.read_text()}".replace("\n", newline).encode(encoding)
    )
    assert read_project(project).shared == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("operator =", "operater =", "Did you mean operator?"),
        ("demo::shift", "demo.shift", "namespace::name"),
        ("demo::shift", "demo::shift; import os", "namespace::name"),
        ('samples = "shift:samples"', "", "python.samples is missing"),
        ("shift:samples", "shift.samples", "module:function"),
        ('"shift"\n', "3\n", "python.module must be a string"),
        ("[python]", "format = 4\n[python]", "reads formats 1 to 3"),
        ("[python]", "tolerance = 5\n[python]", "from 0 to 1"),
        ("[python]", "build = 1\n[python]", "build must be a table"),
        ("[python]", "[build]\nrunner = 'r'\n[python]", "needs build.executorch"),
        ("[python]", "[python", "line 4"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(project, old, new, message):
    replace(project / "opsmith.toml", old, new)
    with pytest.raises(DescriptionError) as refusal:
        read_project(project)
    assert message in str(refusal.value)

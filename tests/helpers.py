"""Small tools that tests of several subjects share."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from opsmith.system.forking import ForkServers

ROOT = Path(__file__).resolve().parents[1]
SLOW_IMPORTS = ("torch", "executorch.exir")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def files_of(folder):
    return {
        str(path.relative_to(folder)): path.read_text()
        for path in folder.rglob("*")
        if path.is_file()
    }


def replace(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text, f"{old!r} is not in {path}"
    path.write_text(text.replace(old, new), encoding="utf-8")


def run(*command, env=None, timeout=600, **options):
    return subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **options,
    )


def run_forked(code, *arguments, after=(), cwd=".", env=None, timeout=600):
    """Do as `python -c` would, in a fork that has the slow imports which the code names."""
    after = after or SLOW_IMPORTS[: 2 if "executorch" in code else 1]
    argv = ["-c", *map(str, arguments)]
    start = (
        f"import sys; sys.argv = {argv!r}; sys.path.insert(0, ''); exec({code!r}, {{}})"
    )
    with ForkServers() as servers, tempfile.TemporaryDirectory() as folder:
        logs = {name: Path(folder, name) for name in ("stdout", "stderr")}
        environment = {**os.environ, **(env or {})}
        with servers.server(after, environment).fork(
            "builtins:exec",
            start,
            after=after,
            cwd=Path(cwd).resolve(),
            environment=environment,
            **logs,
        ) as fork:
            status = fork.poll(timeout)
        printed = (log.read_text(errors="replace") for log in logs.values())
        return subprocess.CompletedProcess(argv, status, *printed)


def run_opsmith(*words, **options):
    """Run a command that would import ExecuTorch, in a process that already has."""
    code = "from opsmith.cli import main; main(prog_name='opsmith')"
    return run_forked(code, *words, after=SLOW_IMPORTS, **options)


def run_python(code, *arguments, fresh=False, **options):
    """Run code in a process of its own, which must succeed, and return its output."""
    code = textwrap.dedent(code)
    if fresh or "torch" not in code:
        result = run(sys.executable, "-c", code, *arguments, **options)
    else:
        result = run_forked(code, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def with_few_calls(folder):
    """For a test of the glue, which a long search of placeholders would add nothing to."""
    file = folder / "opsmith.toml"
    file.write_text("budget = { calls = 300, elements = 50000 }\n" + file.read_text())
    return folder

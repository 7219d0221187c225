"""Follow a packed folder's README, with a stand-in for ExecuTorch's source tree."""

import os
import re
import shlex
import subprocess

from helpers import ROOT

from opsmith.build import find_toolchain

STAND_IN = ROOT / "tests/stand_in"


def block(folder, heading, language):
    section = (folder / "README.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def shell(commands, cwd, status=0):
    """Builds are unoptimized, which is quicker, and take a warning for an error."""
    toolchain = find_toolchain()
    strict = "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON -DCMAKE_CXX_FLAGS_RELEASE=-O0"
    commands = commands.replace("-S EXECUTORCH", f"-S {shlex.quote(str(STAND_IN))}")
    commands = commands.replace(
        "cmake -S", f"cmake {strict} -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON -S"
    )
    settings = {
        "PATH": f"{toolchain.cmake.parent}:{os.environ['PATH']}",
        "WHEEL": str(toolchain.wheels["executorch"]),
    }
    result = subprocess.run(
        ["bash", "-ec", commands],
        cwd=cwd,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result

"""scikit-build-core, except that it builds against the wheels that you have.

Listing torch as a build requirement would download a second copy for every build.
"""

import subprocess
import sys
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_editable, build_sdist, build_wheel

__all__ = ["build_editable", "build_sdist", "build_wheel"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    needed = ("torch>=2.10", "executorch>=1.5")
    missing = [name for name in needed if not is_installed(name.partition(">")[0])]
    return [*build.get_requires_for_build_wheel(config_settings), *missing]


get_requires_for_build_editable = get_requires_for_build_wheel


def is_installed(package: str) -> bool:
    # While pip builds, it hides the environment's packages; -E looks behind that.
    code = f"import importlib.metadata as m; m.version({package!r})"
    command = [sys.executable, "-E", "-c", code]
    return subprocess.run(command, capture_output=True).returncode == 0

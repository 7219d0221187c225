"""Compile through ccache, where it is installed."""

import os
import shutil
import sys
from pathlib import Path

from opsmith.build.toolchain import Toolchain
from opsmith.system.paths import cache_dir, cpp_dir

_SETTING = "CMAKE_CXX_COMPILER_LAUNCHER"


def launcher_setting(source: Path, toolchain: Toolchain) -> dict[str, str]:
    """Return the CMake variable that puts ``launcher.py`` in front of the compiler."""
    ccache = shutil.which("ccache")
    is_chosen = _SETTING in os.environ or Path(toolchain.compiler[0]).name == "ccache"
    if not ccache or is_chosen:
        return {}
    launcher = [sys.executable, "-IS", Path(__file__).with_name("launcher.py")]
    words = [
        *launcher,
        source,
        cpp_dir("common").parent,
        cache_dir() / "ccache",
        ccache,
    ]
    return {_SETTING: ";".join(map(str, words))}

"""Build the libraries of cpp/check that go in front of libc, and have a process load them."""

import os
import platform
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from opsmith.build.errors import ToolchainError
from opsmith.build.toolchain import find_toolchain
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.paths import cache_dir, cpp_dir

#: Puts guard zones around a kernel's memory.
GUARD = "guard"
#: Logs the files that a process reads.
TRACER = "tracer"
#: Interrupts a thread, so that others overlap with it.
PAUSES = "pauses"

_FLAGS = (
    *("-std=c++17", "-O2", "-Wall", "-Wextra", "-fno-builtin", "-fPIC", "-shared"),
    # They are loaded into any program, and must not bring the C++ runtime along.
    *("-fno-threadsafe-statics", "-fno-exceptions", "-Wl,--as-needed"),
)


def file_name(library: str) -> str:
    return f"libopsmith_{library}.so"


def preloading(
    libraries: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables to add to ``environment``: none, without glibc or a compiler."""
    if not (folder := _built()):
        return {}
    # LD_PRELOAD cannot hold a path with a space, so the folder is searched instead.
    first = {"LD_PRELOAD": map(file_name, libraries), "LD_LIBRARY_PATH": [str(folder)]}
    return {
        name: ":".join(
            filter(
                None, dict.fromkeys([*values, *environment.get(name, "").split(":")])
            )
        )
        for name, values in first.items()
    }


def _built() -> Path | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    sources = {
        name: cpp_dir("check") / f"{name}.cpp" for name in (GUARD, TRACER, PAUSES)
    }
    key = [
        *map(file_digest, sources.values()),
        platform.machine(),
        os.environ.get("CXX"),
    ]
    folder = cache_dir() / "preloaded" / value_digest(key)
    strict = ["-Werror"] * (os.environ.get("OPSMITH_WERROR") == "1")
    for name, source in sources.items():
        if not (folder / file_name(name)).is_file():
            partial = folder / str(os.getpid())
            try:
                folder.mkdir(parents=True, exist_ok=True)
                command = [*find_toolchain().compiler, *_FLAGS, *strict, str(source)]
                subprocess.run(
                    [*command, "-ldl", "-o", str(partial)],
                    check=True,
                    capture_output=True,
                )
            except (ToolchainError, OSError, subprocess.CalledProcessError):
                return None
            partial.replace(folder / file_name(name))
    return folder

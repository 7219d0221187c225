"""Build the library that puts guard zones around a kernel's memory, and preload it."""

import os
import platform
import subprocess
from pathlib import Path

from opsmith.build import ToolchainError, find_toolchain
from opsmith.system.digests import file_digest, value_digest
from opsmith.system.paths import cache_dir, cpp_dir

LIBRARY = "libopsmith_guard.so"


def guard_folder() -> Path | None:
    """Return the library's folder, or None without glibc or a compiler."""
    if platform.libc_ver()[0] != "glibc":
        return None
    source = cpp_dir("check") / "guard.cpp"
    key = [file_digest(source), platform.machine(), os.environ.get("CXX")]
    folder = cache_dir() / "guard" / value_digest(key)
    if not (folder / LIBRARY).is_file():
        partial = folder / str(os.getpid())
        try:
            folder.mkdir(parents=True, exist_ok=True)
            flags = ["-std=c++17", "-O2", "-fno-builtin", "-fPIC", "-shared"]
            command = [
                *find_toolchain().compiler,
                *flags,
                str(source),
                "-o",
                str(partial),
            ]
            subprocess.run(command, check=True, capture_output=True)
        except (ToolchainError, OSError, subprocess.CalledProcessError):
            return None
        partial.replace(folder / LIBRARY)
    return folder


def preloading(folder: Path) -> dict[str, str]:
    """LD_PRELOAD cannot hold a path with a space, so the folder is searched instead."""
    first = {"LD_PRELOAD": LIBRARY, "LD_LIBRARY_PATH": str(folder)}
    return {
        name: ":".join(filter(None, [value, os.environ.get(name)]))
        for name, value in first.items()
    }


def stop_preloading() -> None:
    """Keep the library out of the programs that this process starts."""
    if os.environ.get("LD_PRELOAD", "").startswith(LIBRARY):
        for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
            if rest := os.environ.pop(name).partition(":")[2]:
                os.environ[name] = rest

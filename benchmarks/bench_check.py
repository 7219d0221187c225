"""Time `opsmith new` and `opsmith check`, beside compiling one torch/extension.h file."""

import argparse
import contextlib
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
import results

from opsmith.build import build_project, find_toolchain

OPSMITH = [sys.executable, "-m", "opsmith"]
SCHEMA = "ns::op(Tensor x, Tensor? bias, int[] dims, float eps) -> Tensor"
EDITS = 3
KERNEL = Path("plain/core/scaled_add.cpp")


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def time_command(*command: str) -> float:
    return seconds(
        lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    )


def once(*words: str) -> list[float]:
    return [time_command(*OPSMITH, *words)]


def edit_kernel(kernel: Path) -> None:
    """Change the machine code, and not the result."""
    kernel.write_text(kernel.read_text().replace("y must", "y must "))


def time_watch(kernel: Path) -> list[float]:
    command = [*OPSMITH, "check", "--watch", kernel.parts[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:

        def await_success(*words: str) -> None:
            assert watch.stdout
            while not (line := watch.stdout.readline()).startswith(words):
                if not line or line.startswith("failed"):
                    raise RuntimeError("the check failed")

        rounds: list[float] = []
        try:
            for _ in range(EDITS):
                await_success("Watching")
                time.sleep(5)  # As long as the quickest edit by hand.
                edit_kernel(kernel)
                rounds.append(
                    seconds(lambda: await_success("All is well", "That passed"))
                )
        finally:
            watch.terminate()
    return rounds


def time_peer() -> float:
    toolchain = find_toolchain()
    include = toolchain.wheels["torch"] / "include"
    folders = (
        include,
        include / "torch/csrc/api/include",
        sysconfig.get_path("include"),
    )
    Path("peer.cpp").write_text("#include <torch/extension.h>\n")
    flags = [f"-I{folder}" for folder in folders]
    return time_command(
        *toolchain.compiler, "-std=c++20", "-O2", *flags, "-c", "peer.cpp"
    )


def empty_caches() -> None:
    folder = tempfile.mkdtemp(dir=Path.cwd())
    for name in ("OPSMITH_CACHE", "TORCHINDUCTOR_CACHE_DIR", "CCACHE_DIR"):
        os.environ[name] = f"{folder}/{name}"


def time_five_operators() -> dict[str, list[float]]:
    schemas = [
        f"--schema=ns::op{n}(Tensor x, Tensor y, float a) -> Tensor" for n in range(5)
    ]
    time_command(*OPSMITH, "new", "five", *schemas)
    description = Path("five/opsmith.toml")
    description.write_text(description.read_text().replace("float a", "float b"))
    empty_caches()
    return {
        "Five operators: `opsmith sync`": once("sync", "five"),
        "First check of them": once("check", "five"),
        "An edit to one, with `--watch`, until that one has passed": time_watch(
            Path("five/core/op2.cpp")
        ),
    }


def peak_megabytes(operators: int) -> float:
    """Add up the processes of a check, with each shared page counted once."""
    folder = f"operators_{operators}"
    schemas = [
        f"--schema=ns::op{n}(Tensor x, Tensor y) -> Tensor" for n in range(operators)
    ]
    time_command(*OPSMITH, "new", folder, *schemas)
    build_project(folder)  # The compiler's memory is not the check's.
    peak = 0
    with psutil.Popen([*OPSMITH, "check", folder], stdout=subprocess.DEVNULL) as check:
        while check.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [check, *check.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.25)
    if check.returncode:
        raise RuntimeError("the check failed")
    return peak / 1e6


def main(parts: list[str]) -> None:
    if "time" in parts:
        rows = [[name, results.Timed(each)] for name, each in time_steps().items()]
        results.save("check", [["Step", "Seconds"], *rows], arguments="--parts time")
    if "memory" in parts:
        rows = [[str(n), f"{peak_megabytes(n) / 1e3:.1f}"] for n in (5, 50)]
        heading = ["Operators", "Peak GB, of all processes together"]
        results.save("check-memory", [heading, *rows], arguments="--parts memory")


def time_steps() -> dict[str, list[float]]:
    times = {
        "`opsmith new`": once("new", "plain"),
        "`opsmith new --schema`": once("new", "other", "--schema", SCHEMA),
        "First check": once("check", "plain"),
        "Check again, with nothing changed": [
            time_command(*OPSMITH, "check", "plain") for _ in range(EDITS)
        ],
        "`opsmith pack` after that": once("pack", "plain", "--out", "app"),
    }
    model = Path("plain/my_ops/model.py")
    model.write_text(model.read_text().replace("0.5", "0.25"))
    times["Check after an edit to the model"] = once("check", "plain")
    again = times["Check after a kernel edit"] = []
    for _ in range(EDITS):
        edit_kernel(KERNEL)
        again += once("check", "plain")
    times["The same with `--watch`"] = time_watch(KERNEL)
    times["The first `--deep` after that"] = once("check", "plain", "--deep")
    times |= time_five_operators()
    times["For scale: compiling one file with `torch/extension.h`"] = [time_peer()]
    return times


if __name__ == "__main__":
    every = ["time", "memory"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=every, default=every)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        empty_caches()
        main(parser.parse_args().parts)

"""The core alone: under sanitizers, and on the CPUs that an emulator offers."""

import platform
from pathlib import Path

import pytest
from aqlm_layers import instruction_sets
from helpers import ROOT, run

from opsmith.build import build_project

pytestmark = pytest.mark.slow

FLOAT_KERNELS = {"batch lookup", "gather", "halves", "lookup", "panels", "transposed"}
KERNELS = {
    "portable": FLOAT_KERNELS,
    "neon": FLOAT_KERNELS | {"shuffle", "nibbles"},
    "avx2": FLOAT_KERNELS | {"shuffle", "nibbles"},
    # At the sweep's sizes planes displace both kinds of lookup, which avx2 shares.
    "avx512": FLOAT_KERNELS - {"lookup", "batch lookup"} | {"planes", "nibbles"},
}
ARM = ("program:aarch64-linux-gnu-g++", "program:qemu-aarch64")


def build_sweep(flags="", **options):
    if flags:
        options |= {"CMAKE_CXX_FLAGS": flags, "CMAKE_CXX_FLAGS_RELEASE": "-O1"}
    options["CMAKE_COMPILE_WARNING_AS_ERROR"] = True
    return build_project(Path(__file__).parent / "sweep", options=options).path("sweep")


def kernels_checked(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr
    return {line.partition(":")[0] for line in result.stdout.splitlines()}


def check_instruction_sets(*command, cases, names=None):
    for instruction_set in names or instruction_sets():
        assert (
            kernels_checked(*command, cases, instruction_set)
            == KERNELS[instruction_set]
        )


def test_no_access_is_out_of_bounds_and_no_behaviour_undefined():
    flags = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
    check_instruction_sets(build_sweep(flags), cases=200)


def test_workers_do_not_race():
    command = [build_sweep("-fsanitize=thread")]
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed_addresses = ["setarch", platform.machine(), "-R"]
    if run(*fixed_addresses, "true").returncode == 0:
        command = [*fixed_addresses, *command]
    check_instruction_sets(*command, cases=90)
    control = run(*command, 9, "", "race", env={"TSAN_OPTIONS": "halt_on_error=1"})
    assert "data race" in control.stderr


def test_neon_matches_the_definition(require, pytestconfig):
    require(*ARM)
    toolchain = ROOT / "cpp/common/cmake/aarch64-linux.cmake"
    if pytestconfig.getoption("clang"):
        toolchain = ROOT / "tests/clang/aarch64-linux.cmake"
    sweep = build_sweep(CMAKE_TOOLCHAIN_FILE=toolchain)
    command = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", sweep)
    check_instruction_sets(*command, cases=120, names=["neon", "portable"])
    assert "choose 'neon' or 'portable'" in run(*command, 1, "avx2").stdout


def test_an_older_x86_cpu_takes_the_portable_kernels(require):
    require("program:qemu-x86_64")
    sweep = build_sweep()
    oldest, without_f16c = (
        ("qemu-x86_64", "-cpu", cpu, sweep) for cpu in ("Nehalem", "max,-f16c")
    )
    assert kernels_checked(*oldest, 90, "") == FLOAT_KERNELS
    # The same code runs there, so only the choice is in question.
    assert kernels_checked(*without_f16c, 3, "") <= FLOAT_KERNELS
    for command in (oldest, without_f16c):
        refusal = run(*command, 1, "avx2").stdout
        assert "no instruction set 'avx2'; choose 'portable'" in refusal

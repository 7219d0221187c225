"""The core alone: under sanitizers, and on the CPUs that an emulator offers."""

import platform
from pathlib import Path

import pytest
from aqlm_layers import instruction_sets
from helpers import ROOT, run

from opsmith.build import build_project

pytestmark = pytest.mark.slow

FLOAT_KERNELS = {"batch lookup", "gather", "halves", "lookup", "panels", "transposed"}
ROUNDING_KERNELS = {"shuffle", "nibbles", "integers", "redone"}
KERNELS = {
    "portable": FLOAT_KERNELS,
    "neon": FLOAT_KERNELS | {"shuffle", "nibbles"},
    **dict.fromkeys(("dotprod", "i8mm", "avx2"), FLOAT_KERNELS | ROUNDING_KERNELS),
    # At the sweep's sizes planes displace shuffles and lookups, which avx2 shares.
    "avx512": (FLOAT_KERNELS | ROUNDING_KERNELS | {"planes"})
    - {"shuffle", "lookup", "batch lookup"},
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
    sweep = build_sweep(flags)
    check_instruction_sets(sweep, cases=200)
    assert kernels_checked(sweep.with_name("heads")) == {"heads"}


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
    qemu = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu")
    names = ["i8mm", "dotprod", "neon", "portable"]
    check_instruction_sets(*qemu, "max", sweep, cases=90, names=names)
    for cpu, first in {"max": 0, "cortex-a76": 1, "cortex-a53": 2}.items():
        choices = " or ".join(map(repr, names[first:]))
        assert f"choose {choices}" in run(*qemu, cpu, sweep, 1, "avx2").stdout
    # These stop at an instruction that they lack.
    for cpu, has_product in {"cortex-a76": True, "cortex-a53": False}.items():
        used = kernels_checked(*qemu, cpu, sweep, 5, "")
        assert bool(used & {"integers", "redone"}) == has_product
        assert kernels_checked(*qemu, cpu, sweep.with_name("heads")) == {"heads"}


def test_an_older_x86_cpu_takes_the_portable_kernels(require):
    require("program:qemu-x86_64")
    sweep = build_sweep()
    oldest, without_f16c = (
        ("qemu-x86_64", "-cpu", cpu, sweep) for cpu in ("Nehalem", "max,-f16c")
    )
    assert kernels_checked(*oldest, 90, "") == FLOAT_KERNELS
    assert kernels_checked(*oldest[:-1], sweep.with_name("heads")) == {"heads"}
    # The same code runs there, so only the choice is in question.
    assert kernels_checked(*without_f16c, 3, "") <= FLOAT_KERNELS
    for command in (oldest, without_f16c):
        refusal = run(*command, 1, "avx2").stdout
        assert "no instruction set 'avx2'; choose 'portable'" in refusal

"""
Cross-compile for Arm and run under QEMU
========================================

Most devices that run ExecuTorch have Arm CPUs, while many development machines are x86. A
``.pte`` file that runs on the CPU works on both, but your kernels and the *runner*, the
application that loads the file, have to be compiled for Arm.

You will build Opsmith's kernels for AQLM, a format for compressed weights, and a runner for
64-bit Arm Linux, and check their results in an emulator. You need neither a device nor
ExecuTorch's source, only two Debian packages:
``apt install g++-aarch64-linux-gnu qemu-user``.
"""

# sphinx_gallery_order = 20
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "start/first_operator"
# sphinx_gallery_requires = ["program:aarch64-linux-gnu-g++", "program:qemu-aarch64", "arm-wheel"]

# %%
# Export on your own machine
# --------------------------
# The model is two :class:`~opsmith.aqlm.AQLMLinear` layers with a built-in operator between
# them. The layers differ in their number of codebooks and bits per code, so that they
# exercise different kernels. The reference is the same model with dense matrices.

from pathlib import Path

import numpy as np
import torch
from executorch.exir import to_edge_transform_and_lower

from opsmith.aqlm import AQLMLinear, dequantize


def random_layer(inputs, outputs, books, bits):
    codes = torch.randint(2**bits, (outputs, inputs // 8, books))
    codebooks = torch.randn(books, 2**bits, 1, 8).half()
    return codes, codebooks, torch.rand(outputs, 1, 1, 1) / inputs**0.5


torch.manual_seed(0)
up = random_layer(200, 2000, books=2, bits=8)
down = random_layer(2000, 50, books=1, bits=12)


def reference(x):
    return (x @ dequantize(*up).T).relu() @ dequantize(*down).T


for precision in ("exact", "fast"):
    model = torch.nn.Sequential(
        AQLMLinear.from_codes(*up, precision=precision),
        torch.nn.ReLU(),
        AQLMLinear.from_codes(*down),
    )
    shapes = ({0: torch.export.Dim("tokens", max=32)},)
    exported = torch.export.export(model, (torch.zeros(2, 200),), dynamic_shapes=shapes)
    program = to_edge_transform_and_lower(exported).to_executorch()
    size = Path(f"{precision}.pte").write_bytes(program.buffer)
    print(f"{precision}.pte: {size:,} bytes")

# %%
# Name the target
# ---------------
# A *toolchain file* tells CMake that it builds for another system, and with which
# compiler. Every new project has this one, as ``generated/cmake/aarch64-linux.cmake``.
#
# .. literalinclude:: /../cpp/common/cmake/aarch64-linux.cmake
#    :start-at: set(CMAKE_SYSTEM_NAME
#
# The runner is the one from :doc:`../start/first_operator`, linked with the AQLM kernels.
#
# .. literalinclude:: /../cpp/aqlm/CMakeLists.txt
#    :region: runner
#
# A device has no PyTorch, so we set ``AQLM_TORCH`` to false to skip the library that needs
# it. The usual mistake is to change nothing else:

import opsmith
from opsmith.build import build_project
from opsmith.tutorial import expect_error

project = opsmith.cpp_dir("aqlm")
toolchain = opsmith.cpp_dir("common") / "cmake/aarch64-linux.cmake"
options = {"CMAKE_TOOLCHAIN_FILE": toolchain, "AQLM_TORCH": False, "AQLM_RUNNER": True}

with expect_error("file in wrong format"):
    build_project(project, targets=["aqlm_executorch"], options=options)

# %%
# The sources compiled, because ExecuTorch's headers are the same on both machines. Linking
# failed, because CMake found the ExecuTorch that is installed here, and an Arm linker
# cannot use its x86 libraries.
#
# Use the Arm wheel as an SDK
# ---------------------------
# ExecuTorch's wheel for Arm holds the same headers and CMake files, with Arm libraries.
# pip will not install it on this machine, but it will download it, and a wheel is a zip
# file. Download the same version that you export with.
#
# .. code-block:: bash
#
#    pip download executorch==1.5.1 --no-deps \
#        --platform manylinux_2_28_aarch64 --only-binary :all:
#    unzip executorch-*aarch64.whl -d arm-wheel
#
# ``fetch_arm_executorch`` does that once, into Opsmith's cache. The CMake variable
# ``executorch_DIR`` then points the build at it.

import shutil

from opsmith.build.arm import fetch_arm_executorch

options["executorch_DIR"] = fetch_arm_executorch() / "share/cmake"
build = build_project(project, targets=["aqlm_runner"], options=options)
runner = Path(shutil.copy(build.path("aqlm_runner"), "."))

machine = int.from_bytes(runner.read_bytes()[18:20], "little")  # In the ELF header.
print({62: "x86-64", 183: "AArch64"}[machine])
assert machine == 183

# %%
# Run it under QEMU
# -----------------
# We save two inputs, one token and a prompt of 32, and measure results against the reference.

inputs = {"token": torch.randn(1, 200), "prompt": torch.randn(32, 200)}
for name, x in inputs.items():
    np.save(f"{name}.npy", x.numpy())


def error_of(file, name):
    result, expected = torch.from_numpy(np.load(file)), reference(inputs[name])
    assert result.shape == expected.shape
    error = ((result - expected).norm() / expected.norm()).item()
    print(f"{file}: error {error:.1e}")
    return error


# %%
# ``qemu-aarch64`` runs one Arm program as an ordinary process, translating its
# instructions as it goes. ``-L`` says where the Arm C library is, which came with the
# cross compiler.

from opsmith.tutorial import shell

shell(r"""qemu-aarch64 -L /usr/aarch64-linux-gnu \
    aqlm_runner exact.pte --input token.npy --output one.npy""")
shell(r"""qemu-aarch64 -L /usr/aarch64-linux-gnu \
    aqlm_runner exact.pte --input prompt.npy --output many.npy""")

# %%

assert error_of("one.npy", "token") < 1e-5
assert error_of("many.npy", "prompt") < 1e-5

# %%
# The values are right, but we do not yet know which code computed them. The kernels have a
# version in NEON, Arm's vector instructions, two for its extensions ``dotprod`` and ``i8mm``,
# and a portable version as a fallback. A test
# that silently used the fallback would say nothing about NEON, so give your kernels a way
# to force the choice. Ours read an environment variable, which QEMU sets with ``-E``.
# Asking for an instruction set that the CPU lacks is an error:

shell(
    r"""qemu-aarch64 -L /usr/aarch64-linux-gnu -E OPSMITH_AQLM_INSTRUCTION_SET=avx2 \
    aqlm_runner exact.pte --input token.npy""",
    status=1,
    containing="choose 'i8mm' or 'dotprod' or 'neon' or 'portable'",
)

# %%
# With ``precision="fast"`` the two versions give different results, so we can tell which
# one ran. The portable kernel keeps its lookup tables in float32. The NEON kernel rounds
# them to 8-bit integers, which is less accurate but lets it look up sixteen codes at once:
#
# .. literalinclude:: /../cpp/aqlm/core/instruction_sets/neon.cpp
#    :region: tbl

shell(r"""qemu-aarch64 -L /usr/aarch64-linux-gnu -E OPSMITH_AQLM_INSTRUCTION_SET=neon \
    aqlm_runner fast.pte --input token.npy --output neon.npy""")
shell(r"""qemu-aarch64 -L /usr/aarch64-linux-gnu -E OPSMITH_AQLM_INSTRUCTION_SET=portable \
    aqlm_runner fast.pte --input token.npy --output portable.npy""")

# %%

assert 1e-4 < error_of("neon.npy", "token") < 0.015
assert error_of("portable.npy", "token") < 1e-5

# %%
# Use QEMU only to check values. Its timings say nothing about a real CPU, and the speed of
# the NEON kernel has not been measured. On an x86 host it can also hide threading bugs,
# because x86 reorders memory accesses less than Arm does.
#
# What goes on the device
# -----------------------
# Copy the ``.pte`` file, the runner, and the shared libraries that the runner depends on,
# which ``readelf`` lists.

import re
import subprocess

import matplotlib.pyplot as plt

dynamic = subprocess.check_output(
    ["aarch64-linux-gnu-readelf", "-d", runner], text=True
)
libraries = re.findall(r"\[(libexecutorch\w*\.so)\]", dynamic)
assert "libexecutorch.so" in libraries
files = [
    Path("exact.pte"),
    runner,
    *(fetch_arm_executorch() / "lib" / n for n in libraries),
]
files.sort(key=lambda file: file.stat().st_size)

figure, axes = plt.subplots(figsize=(4.6, 3.4), layout="constrained")
bars = axes.barh(
    [file.name.replace("executorch_", "executorch_\n") for file in files],
    [file.stat().st_size / 1e6 for file in files],
    color=["#8c959f" if file.name in libraries else "#e08a00" for file in files],
)
axes.bar_label(bars, fmt="%.2f", padding=3)
axes.set(title="Files to copy", xlabel="megabytes", xmargin=0.25)
plt.show()

# %%
# The orange files are ours. Most of the rest is the library of built-in kernels, of which
# this model uses one. The runner looks for these libraries where they were at build time,
# so on the device set ``LD_LIBRARY_PATH`` to their new folder.
#
# For your own operator
# ---------------------
# A project made from the template has the same toolchain file, and builds with plain
# CMake, given the ``arm-wheel`` from above:
#
# .. code-block:: bash
#
#    opsmith new my_op
#    cmake -S my_op -B build-arm -DMY_OPS_TORCH=OFF \
#        --toolchain "$PWD/my_op/generated/cmake/aarch64-linux.cmake" \
#        -Dexecutorch_DIR="$PWD/arm-wheel/executorch/share/cmake"
#    cmake --build build-arm
#
# Do not pass ``-march=native``, which describes the machine that compiles and not the
# device. Put NEON intrinsics behind ``#if defined(__aarch64__)``.
#
# What Android needs beyond this
# ------------------------------
# .. warning::
#
#    Nothing in this section was run by the build that made this page.
#
# Android has the same instructions but another C library, so the Linux wheel's libraries
# do not load there. The kernel sources and the ``.pte`` file stay as they are. You also
# need:
#
# - The Android NDK, whose ``build/cmake/android.toolchain.cmake`` replaces our toolchain
#   file, with ``-DANDROID_ABI=arm64-v8a``.
# - ExecuTorch compiled from source with that NDK, at the version that you export with.
#   :doc:`/reference/packing` has the steps.
# - Your kernels linked against the same copy of the runtime that the app loads. Each copy
#   has its own kernel registry, and does not see kernels that registered with another.
# - A device or an emulator, on which ``adb push`` and ``adb shell`` take QEMU's place.

"""
Linking, and why kernels vanish
===============================

Your program runs from Python. You link the same kernel library into an application, the
build is clean, and it fails with "kernel not found". The linker threw your kernel away.

Here you will link one small application four ways, see two of them fail, and learn the flag
that keeps each kind of library.
"""

# sphinx_gallery_order = 6

# %%
# A program and an application
# ----------------------------
# The program is a single call of the SwiGLU operator from :doc:`out_variants`.

from pathlib import Path

import torch
from executorch.exir import to_edge

from opsmith.tutorial import lasting_library

library = lasting_library("lessons")
library.define("swiglu(Tensor gate, Tensor up) -> Tensor")
library.define("swiglu.out(Tensor gate, Tensor up, *, Tensor(a!) out) -> Tensor(a!)")
library.impl("swiglu", lambda gate, up: gate.new_empty(gate.shape), "Meta")


class Model(torch.nn.Module):
    def forward(self, gate, up):
        return torch.ops.lessons.swiglu(gate, up)


gate, up = torch.tensor([2.0]), torch.tensor([3.0])
program = to_edge(torch.export.export(Model(), (gate, up))).to_executorch()
Path("swiglu.pte").write_bytes(program.buffer)

expected = f"{(torch.nn.functional.silu(gate) * up).item():.4f}"
print("The answer should be", expected)

# %%
# The application is about the smallest that can run it.
#
# .. literalinclude:: /../cpp/executorch/app.cpp
#    :region: app
#
# Link it the obvious way
# -----------------------
# Once with a static library, and once with a shared one. Many toolchains pass
# ``--as-needed`` by default; we say it outright, so that this page is the same on all.
#
# .. literalinclude:: /../cpp/executorch/CMakeLists.txt
#    :region: plain

import opsmith
from opsmith.build import build_project
from opsmith.tutorial import run

apps = ["app_static", "app_shared", "app_static_kept", "app_shared_kept"]
build = build_project(opsmith.cpp_dir("executorch"), targets=apps)

for app in apps[:2]:
    run(
        build.path(app),
        "swiglu.pte",
        status=1,
        containing="'lessons::swiglu.out' not found",
    )

# %%
# A linker keeps what something refers to, and nothing refers to a kernel. The reference
# runs the other way: ``EXECUTORCH_LIBRARY`` defines a static variable, whose initializer
# calls the runtime before ``main``.
#
# From a static library the linker takes only the object files that define a wanted symbol,
# so it takes none. Under ``--as-needed`` it records only the shared libraries that define
# one, so ours is never loaded.
#
# Keep it
# -------
# Each kind has its own remedy. ``--push-state`` and ``--pop-state`` confine the second to
# our library.
#
# .. literalinclude:: /../cpp/executorch/CMakeLists.txt
#    :region: kept

for app in apps[2:]:
    run(build.path(app), "swiglu.pte", containing=expected)

# %%
# You can tell without running anything. A static kernel leaves its operator's name in the
# executable, and a shared one leaves its library's.

import matplotlib.pyplot as plt

traces = {
    "the kernel's name": b"lessons::swiglu.out",
    "a link to its library": b"libswiglu.so",
}
found = [
    [trace in build.path(app).read_bytes() for trace in traces.values()] for app in apps
]
assert found == [[False, False], [False, False], [True, False], [False, True]]

figure, axes = plt.subplots(figsize=(5.6, 2.4), layout="constrained")
for row, answers in enumerate(found):
    for column, answer in enumerate(answers):
        axes.barh(
            row, 0.94, 0.84, column - 0.47, color="#aceebb" if answer else "#eceff2"
        )
        axes.text(column, row, "yes" if answer else "no", ha="center", va="center")
axes.set(
    xticks=[0, 1], xticklabels=traces, yticks=range(4), yticklabels=apps, frame_on=False
)
axes.set_title("What each executable holds")
axes.invert_yaxis()
plt.show()

# %%
# For your own application
# ------------------------
# - Put the flag on a CMake target, so that no user of your library has to know. A generated
#   project's ``my_ops::kernels`` and ``my_ops::kernels_shared`` do that, and so do the
#   wheel's ``executorch::kernels_optimized`` and ``executorch::backend_xnnpack``.
# - Backends register themselves in the same way, and vanish in the same way.
# - Keep a kernel library exactly once in a process. If two shared libraries each contain
#   it, the second registration aborts with "Re-registering".
#
# Next: :doc:`profiling`.

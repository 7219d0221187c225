"""
Linking, and why kernels vanish
===============================

Your program runs from Python. You link the same kernel library into a C++ application,
which builds without a warning and then fails with "kernel not found". The cause is that the
linker left your kernel out.

Here you will link one small application in four ways, see two of them fail, and learn which
linker flag keeps a static library and which keeps a shared one.
"""

# sphinx_gallery_order = 6
# sphinx_gallery_terminal = True
# sphinx_gallery_after = "executorch/out_variants"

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
# The application loads the program, runs it once and prints the result.
#
# .. literalinclude:: /../cpp/executorch/app.cpp
#    :region: app
#
# Link it the obvious way
# -----------------------
# We link the kernel once as a static library, and once as a shared one. Some toolchains
# pass ``--as-needed`` to the linker by default. We pass it explicitly, so that you get the
# same result whether or not yours does.
#
# .. literalinclude:: /../cpp/executorch/CMakeLists.txt
#    :region: plain

import shutil

import opsmith
from opsmith.build import build_project

apps = ["app_static", "app_shared", "app_static_kept", "app_shared_kept"]
build = build_project(opsmith.cpp_dir("executorch"), targets=apps)
for target in (*apps, "swiglu"):
    shutil.copy(build.path(target), ".")

# %%

from opsmith.tutorial import shell

MISSING = "'lessons::swiglu.out' not found"
shell("./app_static swiglu.pte", status=1, containing=MISSING)
shell("./app_shared swiglu.pte", status=1, containing=MISSING)

# %%
# A linker keeps the libraries that the application refers to, and nothing in the
# application refers to a kernel. Instead, the kernel registers itself:
# ``EXECUTORCH_LIBRARY`` defines a static variable, whose initializer calls the runtime
# before ``main`` starts.
#
# From a static library, the linker takes only the object files that define a symbol which
# other code needs, so it takes none of ours. With ``--as-needed`` it applies the same rule
# to shared libraries, so ours is not recorded as a dependency and is never loaded.
#
# Keep it
# -------
# For a static library, CMake's ``WHOLE_ARCHIVE`` makes the linker take every object file.
# For a shared library on Linux or Android, ``--no-as-needed`` makes it record the
# dependency. ``--push-state`` and ``--pop-state`` limit that flag to our library.
#
# .. literalinclude:: /../cpp/executorch/CMakeLists.txt
#    :region: kept

shell("./app_static_kept swiglu.pte", containing=expected)
shell("./app_shared_kept swiglu.pte", containing=expected)

# %%
# You can check an executable without running it, by searching its bytes. If a static
# library was kept, the executable contains the operator's name. If a shared one was kept,
# it contains the library's file name.

import matplotlib.pyplot as plt

traces = {
    "the kernel's name": b"lessons::swiglu.out",
    "a link to its library": b"libswiglu.so",
}
found = [
    [trace in build.path(app).read_bytes() for trace in traces.values()] for app in apps
]
assert found == [[False, False], [False, False], [True, False], [False, True]]

figure, axes = plt.subplots(figsize=(4.6, 2.4), layout="constrained")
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
# - Attach the flag to a CMake target, so that users of your library get it automatically. A
#   generated project's ``my_ops::kernels`` and ``my_ops::kernels_shared`` do that, and so
#   do ExecuTorch's ``executorch::kernels_optimized`` and ``executorch::backend_xnnpack``.
# - Delegate backends, such as XNNPACK, also register themselves, so they need the same
#   flags.
# - Link each kernel into a process only once. If two shared libraries both contain it, the
#   second registration aborts with "Re-registering".
#
# Next: :doc:`profiling`.

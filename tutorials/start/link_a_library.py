"""
Link a third-party library
==========================

Often the kernel exists already, in someone else's library, and your operator only has to
call it. The library must then reach three binaries: the PyTorch library, the ExecuTorch
library and the runner.

Here you will hand the placeholder's arithmetic to OpenBLAS, meet the error that everyone
meets, and link all three with one line.
"""

# sphinx_gallery_order = 3
# sphinx_gallery_terminal = True
# sphinx_gallery_requires = ["package:scipy-openblas32"]
# sphinx_gallery_thumbnail_path = "_static/linking.svg"

# %%
# Call the library from the core
# ------------------------------
# BLAS knows ``x + alpha * y`` as ``saxpy``. We use the OpenBLAS in the ``scipy-openblas32``
# wheel, whose functions all start with ``scipy_``. It comes with Opsmith's extra
# ``tutorials``, or with ``pip install scipy-openblas32``.

import opsmith
from opsmith.tutorial import edit, enter_empty_folder, shell, write

enter_empty_folder()
shell("opsmith new blas")
write("blas/core/scaled_add.cpp", (opsmith.cpp_dir("start") / "blas.cpp").read_text())

# %%
# A library's limits become your operator's. This one counts elements in 32 bits, so ``plan``
# refuses a tensor that is too large. A bare cast would have wrapped around.
#
# Tell CMake where it is
# ----------------------
# The compiler needs the library's header. ``find_package`` locates the library, given a hint
# that it is among Python's packages.

edit(
    "blas/CMakeLists.txt",
    "# EDIT",
    """find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(OpenBLAS CONFIG REQUIRED HINTS "${Python_SITEARCH}/scipy_openblas32")
target_include_directories(my_ops_core PRIVATE ${OpenBLAS_INCLUDE_DIRS})

# EDIT""",
)
shell("opsmith check blas --until load", status=1, containing="undefined-symbol")

# %%
# Note which stage failed. The code compiled, and it even linked. On Linux a shared library
# may call functions that it does not define, and the loader looks for them later. So you
# learn that a library is missing only when you load yours.
#
# Link it to the core
# -------------------
# Link the package's target, which brings its headers along. Link it to the *core*, and not
# to a binding, and CMake passes it on to everything that uses the core.
#
# .. image:: /_static/linking.svg
#    :alt: OpenBLAS is linked to the core, and through it to the PyTorch library, the
#          ExecuTorch library and the runner.

edit(
    "blas/CMakeLists.txt",
    "target_include_directories(my_ops_core PRIVATE ${OpenBLAS_INCLUDE_DIRS})",
    "target_link_libraries(my_ops_core PRIVATE OpenBLAS::OpenBLAS)",
)
shell("opsmith check blas")

# %%
# We never touched the reference, so that check compared OpenBLAS with plain PyTorch, in both
# frameworks and in the C++ runner.
#
# For your own library
# --------------------
# - To pass CMake a variable as ``cmake -D`` would, add a table ``[build]`` to
#   ``opsmith.toml``, with ``options = { Foo_DIR = "/opt/foo" }``.
# - For a library that comes as source, use ``add_subdirectory`` or ``FetchContent`` in
#   place of ``find_package``. That is also the easy way to build it for a phone.
# - A static library has to be compiled with ``-fPIC``, as it ends up inside shared ones.
# - A shared library has to be shipped with yours, and found at run time.
# - A library with threads of its own competes with the framework's. Prefer its
#   single-threaded build, and divide the work in the binding, as
#   :doc:`../executorch/writing_kernels` does.
#
# Next: :doc:`change_the_signature`.

"""
Keep your operator in compiled code
===================================

A decomposition, as in :doc:`breadcrumb_trail`, swaps your operator for built-in ones.
Sometimes none of them fit, or the whole point of the operator is its kernel.

You will lower an operator to loops of your own, and then have compiled code call a C++
kernel. By the end one AQLM kernel serves the same model in PyTorch, ExecuTorch and MLIR.

.. image:: /_static/mlir-routes.svg
   :alt: An operator reaches LLVM by a decomposition to built-in operators, by a rewrite
         to linalg.generic, or by a call to its own kernel.
"""

# sphinx_gallery_order = 2
# sphinx_gallery_requires = ["package:torch-mlir"]
# sphinx_gallery_thumbnail_path = "_static/mlir-routes.svg"

# %%
# Write the loops yourself
# ------------------------
# We start with ``count_positive`` from the last page, which counts the positive numbers
# in each row of a matrix. With no lowering, it gets as far as it did there.

import sys

import torch

import opsmith
from opsmith import mlir
from opsmith.build import build_project
from opsmith.tutorial import expect_error

project = opsmith.cpp_dir("mlir")
sys.path.insert(0, str(project / "example"))
mlir.load_extension(
    build_project(project, targets=["mlir_example"]).path("mlir_example")
)
mlir.load_extension("example_fakes")


class Count(torch.nn.Module):
    def forward(self, x):
        return torch.ops.mlir_example.count_positive(2 * x)


torch.manual_seed(0)
x = torch.randn(3, 4)
with expect_error("failed to legalize operation 'torch.operator'", lines=3):
    mlir.compile(Count(), (x,))

# %%
# A *rewrite* builds MLIR operations in the operator's place. One ``linalg.generic`` can
# describe most loop nests, in three parts:
#
# - The *iterator types* list the loops. Rows are independent, or ``parallel``, and the
#   columns are a ``reduction``.
# - The *indexing maps* say which element of each tensor an iteration touches. Here that
#   is ``x[row, column]`` and ``out[row]``.
# - The *body* takes those elements, and returns the new value of the output's.
#
# The function runs once, at compile time, so ``x`` is a value in the IR and not data.
# ``out`` has the shape and dtype that the fake kernel gave. Its contents are undefined,
# so a reduction has to fill it first.

from torch_mlir import ir
from torch_mlir.dialects import arith, linalg

lowerings = mlir.Lowerings()


@lowerings.rewrite("mlir_example::count_positive")
def count_positive(x, *, out):
    row, column = ir.AffineDimExpr.get(0), ir.AffineDimExpr.get(1)
    maps = [ir.AffineMap.get(2, 0, [row, column]), ir.AffineMap.get(2, 0, [row])]
    loops = [linalg.IteratorType.parallel, linalg.IteratorType.reduction]
    zeros = linalg.fill(arith.constant(out.type.element_type, 0), outs=[out])

    @linalg.generic([x], [zeros], maps, loops)
    def counts(element, count):
        zero = arith.constant(element.type, 0.0)
        positive = arith.cmpf(arith.CmpFPredicate.OGT, element, zero)
        return arith.addi(count, arith.extui(count.type, positive))

    return counts


dynamic_shapes = ({0: torch.export.Dim("rows", max=64)},)
compiled = mlir.compile(Count(), (x,), lowerings, dynamic_shapes=dynamic_shapes)

print(mlir.excerpt(compiled.stages["imported"], "torch.operator"))

# %%
# That was the operator as imported. This is what took its place:

print(mlir.excerpt(compiled.stages["rewritten"], "to_builtin_tensor", after=14))

# %%
# The two ``torch_c`` casts join our code, on MLIR's own ``tensor`` type, to the
# ``torch`` dialect around it. They cancel out once the rest has been lowered too.
# ``tensor.dim`` reads the dynamic size that the fake kernel asked for.
#
# The compiler can see inside these loops. By the time that tensors have become buffers,
# it has fused the model's ``2 * x`` into them, and the doubled matrix is never stored.

buffers = compiled.stages["buffers"]
print(mlir.excerpt(buffers, r"linalg\.generic", after=7))
assert buffers.count("linalg.generic") == 1

for rows in (0, 1, 64):
    x = torch.randn(4, rows).T
    torch.testing.assert_close(compiled(x), Count()(x))
    torch.testing.assert_close(compiled(x), x.relu().count_nonzero(dim=1).int())

# %%
# Call the kernel instead
# -----------------------
# The kernel in :doc:`../aqlm/quantized_linear` owes its speed to lookup tables, a packed
# layout and careful tiling. Nobody wants to write that again in linalg. Its core takes
# only pointers and sizes, so compiled code can call it as the two frameworks do.
#
# MLIR passes an array to C as a *memref descriptor*:
#
# .. literalinclude:: /../cpp/mlir/memref.h
#    :region: memref
#
# The third binding of the core is a *shim* that unpacks those. It takes the schema's
# arguments in order and then the result, which the caller has allocated. It returns an
# error message or null. MLIR expects the prefix ``_mlir_ciface_`` on its name.
# ``Floats``, ``Bytes`` and ``Result`` are ``MemRef`` of three element types.
#
# .. literalinclude:: /../cpp/mlir/aqlm_shim.cpp
#    :region: shim
#
# It links the core and nothing else: no PyTorch, and no MLIR.
#
# .. literalinclude:: /../cpp/mlir/CMakeLists.txt
#    :region: shim
#
# Our model is two quantized layers with random codes. The reference is the same network
# on dense matrices, and shares no code with the kernel.

from torch.nn.functional import linear

from opsmith.aqlm import AQLMLinear, dequantize


def random_weights(inputs, outputs):
    codes = torch.randint(-128, 128, (outputs, inputs // 8, 2), dtype=torch.int8)
    return codes, torch.randn(2, 256, 1, 8), torch.rand(outputs, 1, 1, 1) / inputs**0.5


first, second, bias = random_weights(64, 96), random_weights(96, 10), torch.randn(96)
model = torch.nn.Sequential(
    AQLMLinear.from_codes(*first, bias),
    torch.nn.ReLU(),
    AQLMLinear.from_codes(*second),
)


def reference(x):
    return linear(linear(x, dequantize(*first), bias).relu(), dequantize(*second))


# %%
# :meth:`Lowerings.call <opsmith.mlir.Lowerings.call>` ties the operator to the function.
# Get the name wrong, or forget ``extern "C"``, and MLIR's execution engine would
# complain of an unknown function ``main``. So the symbol is looked up right away:

shim = build_project(project, targets=["aqlm_mlir"]).path("aqlm_mlir")

with expect_error("does not export the symbol _mlir_ciface_aqlm_matmul"):
    lowerings.call("opsmith::aqlm_linear", shim, "aqlm_matmul")

# %%
# A descriptor does not say what its elements are, so we declare what the shim reads:
# bytes for the codes, and the default, float32, for the rest.

lowerings.call(
    "opsmith::aqlm_linear", shim, "aqlm_linear", dtypes={"codes": torch.uint8}
)

x = torch.randn(5, 64)
compiled = mlir.compile(model, (x,), lowerings, dynamic_shapes=dynamic_shapes)

print(mlir.excerpt(compiled.stages["imported"], r"torch\.(operator|aten\.relu)"))

# %%
# Each ``torch.operator`` becomes a buffer for the result, a call, and a check of the
# message that the call returned. The ``relu`` between them is compiled as usual.

steps = r"alloc\(%|call @|linalg\.generic"
print(mlir.excerpt(compiled.stages["buffers"], steps))

# %%
# In the end the shim is a function with no body, like any external function in C.

print(mlir.excerpt(compiled.stages["llvm"], r"llvm\.func @_mlir_ciface_aqlm_linear"))

# %%
# Prove that it was called
# ------------------------
# Right values alone would not show who computed them. The shim counts its calls, and two
# layers should make two. PyTorch reaches the core through its own binding, and so
# should make none.

import ctypes

calls = ctypes.CDLL(str(shim)).aqlm_linear_calls
calls.restype = ctypes.c_int64

for name, function, expected in (("MLIR", compiled, 2), ("PyTorch", model, 0)):
    before = calls()
    function(x)
    print(f"{name} called the shim {calls() - before} times")
    assert calls() - before == expected

# %%
# One kernel, three runtimes
# --------------------------
# Lower the same model for ExecuTorch, and give all three a number of rows that none of
# them has seen.

from pathlib import Path

from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime

from opsmith.aqlm import load_executorch_kernels

exported = torch.export.export(model, (x,), dynamic_shapes=dynamic_shapes)
lowered = to_edge_transform_and_lower(exported).to_executorch()
Path("model.pte").write_bytes(lowered.buffer)
load_executorch_kernels()
method = Runtime.get().load_program("model.pte").load_method("forward")

x = torch.randn(7, 64)
results = {
    "PyTorch": model(x),
    "ExecuTorch": method.execute([x])[0],
    "MLIR": compiled(x),
}
for name, result in results.items():
    error = (result - reference(x)).norm() / reference(x).norm()
    print(f"{name:10}  error against the reference: {error:.2e}")
    assert error < 1e-5
    assert torch.equal(result, results["PyTorch"])

# %%
# The errors are equal because the results are, to the last bit. The same core added the
# same numbers in the same order.
#
# Choose a route
# --------------
# **Decompose** if you can. It is a few lines of PyTorch, and the only route that reaches
# TOSA and StableHLO, and through them other people's compilers.
#
# **Rewrite** when the operator is a loop nest that built-in operators express badly or
# not at all. The compiler can still fuse and tile it, but you are tied to linalg.
#
# **Call** when the kernel is the point. It keeps its speed and its exact results. The
# compiler cannot see into it, and the library has to go wherever the model goes.
#
# The same steps inside torch-mlir
# --------------------------------
# For an operator that everyone should have, change torch-mlir itself and rebuild it. Its
# `guide to adding operators
# <https://github.com/llvm/torch-mlir/blob/main/docs/add_ops.md>`_ has the details. Each
# step there has its counterpart here:
#
# - **Loading the extension.** torch-mlir's generator scripts import the modules named in
#   ``TORCH_MLIR_EXT_MODULES`` before they read PyTorch's registry, as
#   :func:`~opsmith.mlir.load_extension` does.
# - **ODS generation.** List the operator in ``torch_ods_gen.py`` and run
#   ``update_torch_ods.sh``. That turns its schema into a definition in ODS, MLIR's
#   language for declaring operations. We made do with ``torch.operator``.
# - **The shape and dtype library.** Write one function for each in
#   ``abstract_interp_lib_gen.py`` and run ``update_abstract_interp_lib.sh``. Our fake
#   kernel did both jobs.
# - **The lowering.** A decomposition becomes a C++ pattern in
#   ``DecomposeComplexOps.cpp``. A rewrite becomes one in ``lib/Conversion/TorchToLinalg``,
#   which builds the same ``linalg.generic``.
#
# :doc:`/reference/mlir` has the calling convention in full, and the limits.

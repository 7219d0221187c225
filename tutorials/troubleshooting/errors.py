"""
Errors, their causes and their fixes
====================================

On your own project, run ``opsmith check``, which tells the causes of one message apart and
names the entry on this page that applies.

.. container:: error-finder

   Find your error in the table.

.. list-table::
   :header-rows: 1

   * - You see
     - Go to
   * - ``Missing out variants``
     - `Missing out variants`_
   * - ``kernel ... not found``, ``0x14``, ``0x:14``, ``OperatorMissing``
     - `Kernel not found, error 0x14`_
   * - ``undefined symbol``
     - `undefined-symbol`_, `narrow-parameter`_, `string-abi`_
   * - ``Could not run ... CPU``
     - `no-cpu-kernel`_
   * - Export fails at your operator
     - `no-fake-kernel`_, `composite-kernel`_, `fixed-size`_
   * - ``not in Core ATen opset``
     - `Not in Core ATen opset`_
   * - ``Backend ... is not registered``, ``0x20``, ``NotFound``
     - `missing-backend`_
   * - ``0x10``, ``NotSupported``
     - `unbounded-size`_, :doc:`inputs_and_files`
   * - ``0x12``, ``InvalidArgument``
     - `A kernel refuses its arguments, error 0x12`_, :doc:`inputs_and_files`
   * - ``0x23``, ``InvalidProgram``
     - :doc:`inputs_and_files`
   * - ``0x21``, ``MemoryAllocationFailed``
     - `no-scratch-memory`_
   * - An abort while a library loads
     - `two-copies`_, `crash-on-load`_
   * - A crash in a call
     - `crash`_, `signature-mismatch`_, `autograd-recursion`_
   * - Wrong numbers, and no message
     - `Calling the operator`_, `Running in ExecuTorch`_
"""

# sphinx_gallery_order = 1
# sphinx_gallery_after = "start/edit_the_kernel"
# sphinx_gallery_terminal = True
# sphinx_gallery_followed = False
# sphinx_gallery_optional = ["program:aarch64-linux-gnu-g++", "program:qemu-aarch64", "cortex-m"]
# sphinx_gallery_time_limit = 1800
# sphinx_gallery_thumbnail_path = "_static/diagnosis.svg"

# %%
# How to read an entry
# --------------------
# For each entry, the build of this page made that mistake in a new project, and checked it.
# Many are in files that Opsmith generates. If you wrote your operator by hand, look for the same
# line in your own binding or build.
# **Symptom** is the message that you would have seen without Opsmith, if there is one.
# **Cause**, **Edit** and **Fix** are what ``opsmith check`` reports. The diff below them is
# the fix, with which the project passes.

import contextlib
import io
import os
from pathlib import Path

from opsmith.check import Checker
from opsmith.tutorial import edit, enter_empty_folder, revise, shell

enter_empty_folder()
shell("opsmith new project")

DESCRIPTION, CMAKE = "project/opsmith.toml", "project/CMakeLists.txt"
CORE = "project/core/scaled_add.cpp"
TORCH, EXECUTORCH, TARGETS = (
    f"project/generated/{name}"
    for name in ("bindings/torch.cpp", "bindings/executorch.cpp", "cmake/targets.cmake")
)
PACKAGE, OPERATOR, MODEL, EXPORT, REGISTRATIONS = (
    f"project/my_ops/{name}.py"
    for name in (
        "__init__",
        "operators/scaled_add",
        "model",
        "export",
        "_generated/registrations",
    )
)
LOOP, CMAKE_END = "  for (int64_t i = 0", "# EDIT"

with Path(OPERATOR).open("a") as file:
    file.write("\n\ndef fake(x, y, alpha):\n    return x.new_empty(x.shape)\n")
# Each mistake here is easy to find, so a few calls will do.
BUDGET = "budget = { calls = 200, elements = 50000 }\n"
Path(DESCRIPTION).write_text(BUDGET + Path(DESCRIPTION).read_text())
checker = Checker()
assert checker.check("project").ok


def unseen():
    return contextlib.redirect_stdout(io.StringIO())


def before(file, place, text):
    return file, place, text + place


def building(key):
    return before(DESCRIPTION, "[python]", f"[build]\n{key}\n\n")


def make(edits):
    """Make edits of the form (file, old, new), and return the files as they were."""
    originals = {file: Path(file).read_text() for file, _, _ in edits}
    with unseen():
        for each in edits:
            edit(*each)
    return originals


def mistake(stage, entry, *edits, given=(), timeout=120, syncs=False):
    """Break the project, insist on this diagnosis, and print it with the fix.

    ``given`` are harmless edits that the mistake needs. With ``syncs``, each change is
    followed by ``opsmith sync``.
    """

    def sync():
        if syncs:
            with unseen():
                shell("opsmith sync project")

    options = {"stage": stage, "timeout": timeout}
    project = Path(Path(edits[0][0]).parts[0]).resolve()
    pristine, working = make(given), make(edits)
    sync()
    report = checker.check(project, **options)
    failure = report.failure
    assert failure and (failure.name, failure.finding.entry) == (stage, entry), report
    named = project / failure.finding.file.partition(":")[0]
    assert named in [Path(file).resolve() for file in working], report
    rows = dict(failure.finding.rows())
    for label in ("Symptom", "Cause", "Smallest", "Edit", "Fix"):
        if label in rows:
            print(f"{label}: {rows[label]}".replace(f"{project}/", ""))
    for file, text in working.items():
        revise(file, text)
    if given:
        sync()
        report = checker.check(project, **options)
        assert report.ok, report
    for file, text in pristine.items():
        Path(file).write_text(text)
    sync()


# %%
# Building
# --------
# missing-tool
# ~~~~~~~~~~~~
# .. symptoms::
#
#    which is not a program
#    No CMAKE_CXX_COMPILER could be found
#
# There is no C++ compiler, or the torch or executorch wheel is not installed. Install what the
# message names. Here ``CXX`` names a compiler that does not exist.

shell("CXX=g++-99 opsmith check project", status=1, containing="#missing-tool")

# %%
# not-synced
# ~~~~~~~~~~
# You changed an operator in ``opsmith.toml``, and the bindings that were generated from it are
# out of date. Here ``alpha`` was given a default.

with unseen():
    edit(DESCRIPTION, "float alpha", "float alpha=1.0")
shell("opsmith check project", status=1, containing="#not-synced")
shell("opsmith sync project", containing="Wrote generated/bindings/torch.cpp")
with unseen():
    edit(DESCRIPTION, "float alpha=1.0", "float alpha")
    shell("opsmith sync project")

# %%
# compile-error
# ~~~~~~~~~~~~~
# .. symptoms::
#
#    error: … has no member named
#    error: … was not declared in this scope
#    error: use of undeclared identifier
#    error: no matching function for call
#    fatal error: … No such file or directory
#    fatal error: … file not found
#
# The compiler rejects your C++. The check reports the first error, since later ones often follow
# from it.

mistake("build", "compile-error", (CORE, "out.numel()", "out.size()"))

# %%
# Where a header or a name is missing, it looks in the project and in the wheels. Old extensions
# often include what PyTorch has removed:

mistake(
    "build",
    "compile-error",
    before(CORE, "namespace my_ops::core::scaled_add {", "#include <TH/TH.h>\n"),
)

# %%
# cmake-error
# ~~~~~~~~~~~
# .. symptoms::
#
#    CMake Error
#
# CMake cannot configure the project, for example because a source file has another name.

Path("project/core/helper.cpp").touch()
mistake(
    "build",
    "cmake-error",
    (CMAKE, "helper.cpp", "helper.cc"),
    given=[
        before(
            CMAKE, CMAKE_END, "target_sources(my_ops_core PRIVATE core/helper.cpp)\n"
        )
    ],
)

# %%
# stale-library
# ~~~~~~~~~~~~~
# ``opsmith.toml`` names a library that you build yourself, and you have not built it since
# your last edit. PyTorch gives no message: it runs the old code. Build it again, or let the
# check build it, as this fix does.

Path("project/libprebuilt.so").touch()
os.utime("project/libprebuilt.so", (0, 0))
mistake("build", "stale-library", building('torch = "libprebuilt.so"'))

# %%
# Loading the library
# -------------------
# undefined-symbol
# ~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    undefined symbol
#    undefined reference to
#    symbol not found in flat namespace
#
# A shared library may call functions that it does not define, so this error often appears only
# when the library is loaded.
#
# Either the function is defined nowhere in what you link:

mistake(
    "load",
    "undefined-symbol",
    (CORE, "void compute(", "float weight(double);\nvoid compute("),
    (CORE, "static_cast<float>(alpha)", "weight(alpha)"),
)

# %%
# Or its definition has other parameters than its declaration, which in C++ makes it another
# function:

mistake(
    "load", "undefined-symbol", (CORE, "double alpha, Output", "float alpha, Output")
)

# %%
# narrow-parameter
# ~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    undefined symbol: _ZNO10executorch7runtime6EValue2toIfEET_v
#    undefined symbol: _ZNO10executorch7runtime6EValue2toIiEET_v
#    undefined … EValue::to
#
# A schema's ``int`` and ``float`` are 64 bits wide. With a C++ ``int`` or ``float`` in their
# place, an ExecuTorch kernel compiles, and then lacks a symbol such as ``EValue::to<int>``.

mistake("load", "narrow-parameter", (EXECUTORCH, "double alpha", "float alpha"))

# %%
# string-abi
# ~~~~~~~~~~
# .. symptoms::
#
#    _GLIBCXX_USE_CXX11_ABI
#    undefined symbol: _ZN3c106detail14torchCheckFailEPKcS2_jRKSs
#
# GCC has two incompatible layouts of ``std::string``, and PyTorch's wheels use the newer. Code
# that asks for the older one cannot call PyTorch's full C++ API. The stable ABI passes no
# ``std::string``, and is not affected.

Path("project/checks.cpp").write_text(
    "#include <c10/util/Exception.h>\n"
    'void require_positive(int n) { TORCH_CHECK(n > 0, "got ", n); }\n'
)
LIBRARY = """add_library(checks OBJECT checks.cpp)
target_link_libraries(checks PUBLIC torch::aten)
target_link_libraries(my_ops_torch PRIVATE $<TARGET_OBJECTS:checks>)
"""
OLD_ABI = "target_compile_definitions(checks PRIVATE _GLIBCXX_USE_CXX11_ABI=0)\n"
mistake(
    "load",
    "string-abi",
    before(CMAKE, CMAKE_END, OLD_ABI),
    given=[before(CMAKE, CMAKE_END, LIBRARY)],
)

# %%
# two-copies
# ~~~~~~~~~~
# .. symptoms::
#
#    Re-registering
#    Kernel registration failed with error
#    Only a single TORCH_LIBRARY can be used
#    Tried to register an operator … multiple times
#    terminate called after throwing
#
# One process registers the same operator or namespace twice: from two libraries, or by running
# a notebook's cell again. A namespace has one ``TORCH_LIBRARY`` block, and any others are
# ``TORCH_LIBRARY_FRAGMENT``.
#
# With two libraries, ExecuTorch aborts:

COPY = """add_library(copy SHARED)
target_link_libraries(copy PRIVATE my_ops_binding)
"""
mistake(
    "load",
    "two-copies",
    before(CMAKE, CMAKE_END, COPY),
    building('executorch = ["my_ops_executorch", "copy"]'),
)

# %%
# So does PyTorch. Through the stable ABI it does not even name the operator, and where both
# copies use ``STABLE_TORCH_LIBRARY``, the process may end with no message.

COPY = """add_library(copy SHARED generated/bindings/torch.cpp)
target_link_libraries(copy PRIVATE my_ops_core torch::stable)
"""
mistake(
    "load",
    "two-copies",
    before(CMAKE, CMAKE_END, COPY),
    building('torch = ["my_ops_torch", "copy"]'),
)

# %%
# crash-on-load
# ~~~~~~~~~~~~~
# .. symptoms::
#
#    terminate called after throwing
#    aoti_torch_library_def … API call failed
#    unknown type specifier
#
# Operators are registered while the system's loader runs, and there an exception ends the
# process. Here the schema uses a C++ type that schemas do not have.

mistake(
    "load",
    "crash-on-load",
    (TORCH, "float alpha) -> Tensor", "double alpha) -> Tensor"),
)

# %%
# unknown-operator
# ~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    The underlying op of … has no overload name
#    '_OpNamespace' … object has no attribute
#    operator … does not exist
#
# Nothing has defined an operator of that name. Mostly the package was never imported, or the
# library never loaded. Here it loads, but defines the operator under another name.

mistake(
    "load",
    "unknown-operator",
    (TORCH, '"scaled_add(', '"scale_add('),
    (TORCH, 'impl("scaled_add"', 'impl("scale_add"'),
)

# %%
# python-error
# ~~~~~~~~~~~~
# .. symptoms::
#
#    ModuleNotFoundError: No module named
#
# The project's Python package raises an exception when it is imported.

mistake("load", "python-error", (OPERATOR, "import torch\n", "import troch\n"))

# %%
# Calling the operator
# --------------------
# bad-sample
# ~~~~~~~~~~
# A sample in your own tests does not fit the schema or the reference.

mistake("values", "bad-sample", (OPERATOR, '"alpha": 0.5', '"beta": 0.5'))

# %%
# no-cpu-kernel
# ~~~~~~~~~~~~~
# .. symptoms::
#
#    Could not run … with arguments from the … backend
#
# The operator has a schema, but no kernel for the backend that the message names. Register one
# under that key, or move the tensors to a device that has one. Here the CPU's is missing.

mistake("values", "no-cpu-kernel", (TORCH, "(my_ops, CPU, m)", "(my_ops, CUDA, m)"))

# %%
# strides-ignored
# ~~~~~~~~~~~~~~~
# PyTorch hands a kernel transposed and sliced tensors as they are. A kernel that reads them as
# if they were contiguous returns wrong numbers, with no message.

mistake("values", "strides-ignored", (TORCH, '  y = support::dense("y", y);\n', ""))

# %%
# autograd-recursion
# ~~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    Segmentation fault
#
# An autograd kernel that calls its own operator is dispatched to again, until the stack
# overflows. You see a segmentation fault with no message. This project already has its
# gradient in Python, so here the fix is to remove that kernel.

AUTOGRAD_KERNEL = """void with_autograd(StableIValue* stack, uint64_t, uint64_t) {
  torch_call_dispatcher("my_ops::scaled_add", "", stack, TORCH_ABI_VERSION);
}
STABLE_TORCH_LIBRARY_IMPL(my_ops, AutogradCPU, m) {
  m.impl("scaled_add", &with_autograd);
}
"""
mistake(
    "values",
    "autograd-recursion",
    before(TORCH, "STABLE_TORCH_LIBRARY_IMPL(", AUTOGRAD_KERNEL),
)

# %%
# sample-refused
# ~~~~~~~~~~~~~~
# The kernel returns an error for a call that the reference accepts.

mistake("values", "sample-refused", (CORE, "y.shape != x.shape", "y.shape == x.shape"))

# %%
# wrong-values
# ~~~~~~~~~~~~
# The kernel and the reference disagree. Either of them can be the one that is wrong.

mistake("values", "wrong-values", (CORE, "* y.data[i];", "* y.data[i % 64];"))

# %%
# uninitialized-memory
# ~~~~~~~~~~~~~~~~~~~~
# The kernel leaves a part of its result unwritten, or reads scratch memory that it has not set.
# New memory often holds zeros, so this can go unnoticed for a long time.

mistake("values", "uninitialized-memory", (CORE, "int64_t i = 0", "int64_t i = 1"))

# %%
# work-division
# ~~~~~~~~~~~~~
# The result depends on where a parallel loop is cut into ranges. That is no race, since it is
# the same on every run. This entry and the next use a second project, whose kernel has threads.

with unseen():
    shell(
        "opsmith new bytes --schema 'byte_ops::twice(Tensor x) -> Tensor' "
        "--dtype x=int8 --parallel"
    )
BYTES = Path("bytes/opsmith.toml")
BYTES.write_text(f"{BUDGET}{BYTES.read_text()}\n[build]\nexecutorch = []\n")
TWICE, PLACEHOLDER = "bytes/core/twice.cpp", Path("bytes/core/twice.cpp").read_text()
IN_RANGES = """  parallel(count, 1024, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out.data[i] = 2 * x.data[i];
  });
"""
SERIAL = PLACEHOLDER[PLACEHOLDER.index(LOOP) : PLACEHOLDER.index("}\n\n}  //")]
make([(TWICE, SERIAL, IN_RANGES), (TWICE, "/*parallel*/", "parallel")])
mistake("values", "work-division", (TWICE, "x.data[i]", "x.data[i - begin]"))

# %%
# too-many-elements
# ~~~~~~~~~~~~~~~~~
# A size or an offset is kept in 32 bits, and overflows in a tensor of more than 2³¹ elements.
# Only ``opsmith check --deep`` makes such a call, if the machine has the memory.

import psutil

if psutil.virtual_memory().available > 6e9:
    mistake("huge", "too-many-elements", (TWICE, "int64_t count", "int count"))

# %%
# shape-unchecked
# ~~~~~~~~~~~~~~~
# The kernel accepts arguments whose shapes do not fit together, and so reads memory that is
# not theirs.

mistake("values", "shape-unchecked", (CORE, "y.shape != x.shape", "false"))

# %%
# argument-unchecked
# ~~~~~~~~~~~~~~~~~~
# The reference decides which numbers and indices are valid. Where it raises an error, the
# kernel has to return one. Here the reference refuses an ``alpha`` of 0.

REFUSAL = '  if (alpha == 0) return Status::invalid("alpha must not be 0");\n'
mistake(
    "values",
    "argument-unchecked",
    (CORE, REFUSAL, ""),
    (CORE, "double alpha, Shape", "double /*alpha*/, Shape"),
    given=[
        before(
            OPERATOR,
            "    return x + alpha",
            '    assert alpha != 0, "alpha is 0"\n',
        ),
        (CORE, "double /*alpha*/, Shape", "double alpha, Shape"),
        before(CORE, "  out = x.shape;", REFUSAL),
    ],
)

# %%
# extreme-values
# ~~~~~~~~~~~~~~
# The kernel is right for ordinary numbers, and wrong for NaN, infinity or very large ones.

mistake(
    "values",
    "extreme-values",
    (CORE, "= x.data[i] +", "= std::fmax(x.data[i], -9e9f) +"),
)

# %%
# out-of-bounds
# ~~~~~~~~~~~~~
# .. symptoms::
#
#    AddressSanitizer: heap-buffer-overflow
#
# The kernel reads or writes beyond a tensor. Usually you see nothing, until the memory that it
# hits belongs to something else.

mistake("values", "out-of-bounds", (CORE, "i < count", "i < count + count % 2"))

# %%
# alignment-assumed
# ~~~~~~~~~~~~~~~~~
# The kernel assumes that a tensor's data starts at a multiple of 16 bytes or more. That holds
# for a new tensor, but not for a slice.

mistake(
    "values",
    "alignment-assumed",
    (CORE, "= x.data[i] +", "= ((const float*)((uintptr_t)x.data & ~15))[i] +"),
)

# %%
# memory-leak
# ~~~~~~~~~~~
# The kernel allocates memory on each call, and never frees it.

mistake(
    "values",
    "memory-leak",
    before(CORE, LOOP, "  int* volatile lost = new int[9];\n  *lost = 0;\n"),
)

# %%
# undeclared-mutation
# ~~~~~~~~~~~~~~~~~~~
# The kernel writes to an argument that the schema does not mark as mutable. Eager calls work.
# Compilers trust the schema, so in a compiled model the write may vanish or move.

mistake(
    "values",
    "undeclared-mutation",
    (CORE, "* y.data[i];", "* y.data[i];\n    const_cast<float*>(y.data)[i] = 0;"),
)

# %%
# crash
# ~~~~~
# .. symptoms::
#
#    Segmentation fault
#    SIGSEGV
#
# The kernel ends the process. Here it reads the first element of a tensor that may be empty.

mistake("values", "crash", before(CORE, LOOP, "  out.data[0] = x.data[0];\n"))

# %%
# hang
# ~~~~
# A call does not return within the time limit.

mistake(
    "values",
    "hang",
    before(CORE, LOOP, "  for (volatile int n = 0; n < 2;) n = 1;\n"),
    timeout=5,
)

# %%
# Tracing and training
# --------------------
# no-fake-kernel
# ~~~~~~~~~~~~~~
# .. symptoms::
#
#    UnsupportedOperatorException
#    There was no fake impl registered
#    attempted to run this operator with Meta tensors
#    unsupported operator
#
# ``torch.export`` and ``torch.compile`` need a fake kernel to learn the shape of the result.
# Without one they fail, and the message may not say "fake". Here nothing registers it.

REGISTER_FAKE = """if lacks("my_ops::scaled_add", "Meta"):
    torch.library.register_fake("my_ops::scaled_add", scaled_add_fake)
"""
mistake("fake", "no-fake-kernel", (REGISTRATIONS, REGISTER_FAKE, ""))

# %%
# composite-kernel
# ~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    Accessing the data pointer of FakeTensor
#    Cannot access data pointer of Tensor
#
# A kernel under the key ``CompositeImplicitAutograd`` promises to call only other operators,
# so tracing runs it on tensors that have no data. ``m.def(schema, &kernel)`` registers it
# there too. A C++ or Triton function that is no operator at all fails in the same way, and has
# to be :doc:`made one <../dispatcher/schemas_and_backends>`.

mistake(
    "fake",
    "composite-kernel",
    (TORCH, "(my_ops, CPU, m)", "(my_ops, CompositeImplicitAutograd, m)"),
    ("project/my_ops/_generated/library.py", '(".registrations",)', "()"),
)

# %%
# fake-shape
# ~~~~~~~~~~
# .. symptoms::
#
#    AssertionError: wrong number of dimensions
#
# The fake kernel gives another shape or dtype than the real one, often because only the real
# one was changed. Compiled code then fails an assertion on the result.

mistake(
    "fake",
    "fake-shape",
    (OPERATOR, "new_empty(x.shape)", "new_empty(x.shape[:-1])"),
)

# %%
# fake-strides
# ~~~~~~~~~~~~
# .. symptoms::
#
#    expected size … stride … at dim
#    incorrect fake (aka meta) kernel
#
# The fake kernel gives other strides than the real one. This passes every test that uses
# contiguous inputs.

mistake(
    "fake",
    "fake-strides",
    (OPERATOR, "x.new_empty(x.shape)", "torch.empty_like(x)"),
)

# %%
# fake-error
# ~~~~~~~~~~
# The fake kernel raises an exception for a call that the real kernel accepts.

mistake("fake", "fake-error", (OPERATOR, "fake(x, y, alpha)", "fake(x, y)"))

# %%
# no-gradient
# ~~~~~~~~~~~
# .. symptoms::
#
#    an autograd kernel was not registered
#    no autograd formula was registered
#
# The operator has no gradient. For one from ``torch.library.custom_op``, ``backward`` raises an
# error. Otherwise PyTorch only warns, and ``opcheck`` passes.

REGISTER_GRADIENT = """if lacks("my_ops::scaled_add", "Autograd"):
    torch.library.register_autograd(
        "my_ops::scaled_add", scaled_add_gradient, setup_context=tracing.save
    )
"""
mistake("gradients", "no-gradient", (REGISTRATIONS, REGISTER_GRADIENT, ""))

# %%
# wrong-gradient
# ~~~~~~~~~~~~~~
# The gradient differs from the reference's. Nothing reports it: the model merely trains badly.
# Here the operator's module registers a formula of its own.

FORMULA = """def save(ctx, inputs, output):
    ctx.alpha = inputs[2]

def backward(ctx, gradient):
    return gradient, ctx.alpha * gradient, None

torch.library.register_autograd("my_ops::scaled_add", backward, setup_context=save)

"""
mistake(
    "gradients",
    "wrong-gradient",
    (OPERATOR, "ctx.alpha * gradient", "gradient"),
    given=[before(OPERATOR, "def samples", FORMULA)],
)

# %%
# Exporting and lowering
# ----------------------
# fixed-size
# ~~~~~~~~~~
# .. symptoms::
#
#    Constraints violated
#    specialized it to be a constant
#
# A size that you made dynamic has become a plain number, and export says
# ``Constraints violated``. The example may have the size 0 or 1 there, or the model may call
# ``int`` on it or compare it. Here the fake kernel does so.

mistake(
    "export",
    "fixed-size",
    (OPERATOR, "new_empty(x.shape)", "new_empty([int(n) for n in x.shape])"),
)

# %%
# tracing-error
# ~~~~~~~~~~~~~
# .. symptoms::
#
#    GuardOnDataDependentSymNode
#    Could not guard on data-dependent expression
#
# ``torch.export`` cannot trace the model. Here the model branches on a tensor's values. A branch
# that has to stay can be a ``torch.where`` or a ``torch.cond``, and ``torch._check`` states a
# condition that always holds.

mistake(
    "export",
    "tracing-error",
    (MODEL, "x, y, 0.5", "x, y, 0.5 if x.sum() > 0 else 1"),
)

# %%
# training-mode
# ~~~~~~~~~~~~~
# The model was exported in training mode, so a layer such as dropout draws random numbers on
# the device.

mistake(
    "export",
    "training-mode",
    (MODEL, "Model().eval()", "Model()"),
    given=[(MODEL, "(x, y,", "(torch.dropout(x, 0.5, self.training), y,")],
)

# %%
# unbounded-size
# ~~~~~~~~~~~~~~
# .. symptoms::
#
#    Attempted to resize a bounded tensor
#    NotSupported
#    0x10
#
# A dynamic size has no ``max``. Export and lowering succeed. Then an input larger than the
# example gives ``Attempted to resize a bounded tensor``, and ``set_inputs()`` fails with
# ``0x10``.

mistake("export", "unbounded-size", (MODEL, ", max=64", ""))

# %%
# lowering-error
# ~~~~~~~~~~~~~~
# Lowering raises an error of some other kind. Here it was given the name of a backend instead
# of a partitioner.

mistake(
    "out-variant",
    "lowering-error",
    (EXPORT, "partitioner=[]", 'partitioner=["xnnpack"]'),
)

# %%
# Not in Core ATen opset
# ~~~~~~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    is not in Core ATen opset
#    is not Aten Canonical
#    SpecViolationError
#
# The model calls one of PyTorch's operators that ExecuTorch does not have, and that does not
# decompose into any that it has. The message suggests an exception list. That only puts the
# error off until the program is loaded, unless you link a kernel for the operator.

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime

from opsmith.tutorial import expect_error


class Products(torch.nn.Module):
    def forward(self, x):
        return x.cumprod(0)


factors = torch.arange(1.0, 6.0)
exported = torch.export.export(Products(), (factors,))
with expect_error("not in Core ATen opset", lines=1):
    to_edge(exported)

# %%
# ``opsmith inspect model.pt2`` lists every such operator with a way out, and ``opsmith pack``
# takes those ways for you. Most are a :doc:`rewrite </reference/rewrites>`:

from opsmith import rewrites

program = to_edge(rewrites.apply(exported)).to_executorch().buffer
method = Runtime.get().load_program(program).load_method("forward")
assert method.execute([factors])[0].tolist() == [1, 2, 6, 24, 120]

# %%
# Missing out variants
# --------------------
# .. symptoms::
#
#    Missing out variants
#
# Lowering found no *out variant* of your operator: the second schema, which takes its result
# as the argument ``out``. To tell the three causes apart, import your package and print
# ``torch.ops.my_ops.scaled_add.overloads()``, with your own operator's name.
#
# .. image:: /_static/diagnosis.svg
#    :alt: The message "Missing out variants" has three causes.
#
# .. list-table::
#    :header-rows: 1
#
#    * - If
#      - The cause is
#    * - ``out`` is not listed, and no source file defines it
#      - `no-out-variant`_
#    * - ``out`` is not listed, though a library of yours defines it
#      - `swallowed-load-error`_
#    * - ``out`` is listed, or is there under another name
#      - `out-variant-differs`_
#
# no-out-variant
# ~~~~~~~~~~~~~~
# Nothing defines the out variant.

OUT_SCHEMA = """  m.def(
      "scaled_add.out(Tensor x, Tensor y, float alpha, *, Tensor(a!) out) -> "
      "Tensor(a!)");
"""
mistake("out-variant", "no-out-variant", (TORCH, OUT_SCHEMA, ""))

# %%
# swallowed-load-error
# ~~~~~~~~~~~~~~~~~~~~
# The out variant is in a library that failed to load, and a ``try`` hid the error.

mistake(
    "out-variant",
    "swallowed-load-error",
    (TORCH, OUT_SCHEMA, ""),
    before(
        PACKAGE,
        "from ._generated import",
        "import torch\n\ntry:\n    torch.ops.load_library('libout_variants.so')\n"
        "except OSError:\n    pass\n",
    ),
)

# %%
# out-variant-differs
# ~~~~~~~~~~~~~~~~~~~
# The out variant differs from the operator: in its name, in an argument's name, type or
# default, or in what it returns. Even ``int`` and ``SymInt`` count as different.

mistake(
    "out-variant", "out-variant-differs", (TORCH, "float alpha, *", "float scale, *")
)

# %%
# Kernel not found, error 0x14
# ----------------------------
# .. symptoms::
#
#    kernel … not found
#    Missing operator
#    instructions don't have corresponding operator registered
#    OperatorMissing
#    0x14
#
# The program calls a kernel that is not in ExecuTorch's registry. ``0x14`` is the code for
# ``OperatorMissing``, and ExecuTorch 1.5 prints it in Python as ``0x:14``.
# The lines above it on standard error name the kernel.
# To tell the causes apart, build your project with
# ``cmake -B build && cmake --build build``. Then ask whether your library has the kernel:
# ``opsmith inspect model.pte --library build/libmy_ops_executorch.so``.
#
# .. list-table::
#    :header-rows: 1
#
#    * - If
#      - The cause is
#    * - nothing is missing, and you run the program from Python
#      - `Python has not loaded the kernels`_
#    * - the kernel is missing, and your ``EXECUTORCH_LIBRARY`` line spells its name
#        differently
#      - `kernel-name`_
#    * - the kernel is missing, and you have no such line
#      - `missing-kernel`_
#    * - nothing is missing, and the library is not on a C++ application's link line
#      - `kernel-not-linked`_
#    * - nothing is missing, and the library is on that link line
#      - `kernel-dropped`_
#
# Python has not loaded the kernels
# ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
# This is the usual cause. Importing your package registers its kernels with PyTorch, which
# is enough to export and lower. ExecuTorch has a registry of its own, and the package fills
# that only when asked. No check can see this, since the project is right.

import sys

from opsmith.build import build_project

build = build_project("project", targets=["my_ops_torch", "my_ops_executorch"])
build.load("my_ops_torch")
sys.path.insert(0, "project")

import my_ops
from my_ops.export import lower
from my_ops.model import example

model, (x, y), shapes = example()
program = lower(torch.export.export(model, (x, y), dynamic_shapes=shapes)).buffer
with expect_error("kernel 'my_ops::scaled_add.out' not found"):
    Runtime.get().load_program(program).load_method("forward")

# %%
# Call ``load_executorch_kernels()`` once in each process, before it loads a method. For AQLM
# that is :func:`opsmith.aqlm.load_executorch_kernels`. Without a generated package, pass your
# ExecuTorch library to ``torch.ops.load_library``. The package finds its libraries if it is
# installed, or built into ``build/``, so we put this one there.

import shutil

Path("project/build").mkdir()
shutil.copy(build.path("my_ops_executorch"), "project/build")

my_ops.load_executorch_kernels()
method = Runtime.get().load_program(program).load_method("forward")
torch.testing.assert_close(method.execute([x, y])[0], (x + 0.5 * y).relu())

# %%
# kernel-name
# ~~~~~~~~~~~
# The kernel is registered under another name than the out variant's. The name includes the
# overload, after a dot.

mistake(
    "executorch", "kernel-name", (EXECUTORCH, '"scaled_add.out"', '"scaled_add_out"')
)

# %%
# missing-kernel
# ~~~~~~~~~~~~~~
# No library that was loaded has the kernel. That can happen to a built-in operator too:
# :doc:`../executorch/real_model` finds and supplies those.

mistake(
    "executorch",
    "missing-kernel",
    (EXECUTORCH, "EXECUTORCH_LIBRARY(", "// EXECUTORCH_LIBRARY("),
)

# %%
# kernel-not-linked
# ~~~~~~~~~~~~~~~~~
# The program runs from Python, but the application does not link the library that has the
# kernel.

mistake(
    "runner",
    "kernel-not-linked",
    (TARGETS, "my_ops::kernels executorch::", "executorch::"),
)

# %%
# kernel-dropped
# ~~~~~~~~~~~~~~
# The library is on the link line, but nothing calls it by name, so the linker discards it.
# That happens to a static library:

mistake(
    "runner",
    "kernel-dropped",
    (TARGETS, "my_ops::kernels executorch::", "my_ops_executorch_static executorch::"),
)

# %%
# It also happens to a shared one under ``--as-needed``, which many toolchains pass by default:

mistake(
    "runner",
    "kernel-dropped",
    (
        TARGETS,
        "my_ops::kernels executorch::",
        "-Wl,--as-needed my_ops_executorch executorch::",
    ),
)

# %%
# Running in ExecuTorch
# ---------------------
# A kernel refuses its arguments, error 0x12
# ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    KernelCall failed … 0x12
#    Unhandled dtype
#    InvalidArgument
#    0x12
#
# ``0x12`` is the code for ``InvalidArgument``. After ``KernelCall failed`` comes the operator
# that refused, and the line above has its reason. Here the inputs do not fit together.

with expect_error("0x12"):
    method.execute([x, y[:2]])

# %%
# If the operator is one of ExecuTorch's own, it often lacks a dtype: ``opsmith inspect`` on the
# ``.pt2`` file names the call and a way out. With no such line, see :doc:`inputs_and_files`.
#
# signature-mismatch
# ~~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    EValue is not a
#    EValue is not an
#
# Nothing compares a kernel's parameters with the schema.
#
# Parameters in the wrong order abort
# the process, without naming the operator:

mistake(
    "executorch",
    "signature-mismatch",
    (EXECUTORCH, "const Tensor& y,", "double alpha,"),
    (EXECUTORCH, "double alpha, Tensor& out", "const Tensor& y, Tensor& out"),
)

# %%
# So does a parameter of the wrong type:

mistake(
    "executorch", "signature-mismatch", (EXECUTORCH, "double alpha", "int64_t alpha")
)

# %%
# With a tensor too many or too few, there is no message at all. The kernel takes neighbouring
# values for the arguments that it wants.

mistake(
    "executorch",
    "signature-mismatch",
    (EXECUTORCH, "Tensor& out) {", "const Tensor&, Tensor& out) {"),
)

# %%
# binding-differs
# ~~~~~~~~~~~~~~~
# The kernel is right in PyTorch and wrong in ExecuTorch, so the two bindings pass the core
# different things.

mistake(
    "executorch",
    "binding-differs",
    (
        EXECUTORCH,
        "const Tensor& x, const Tensor& y",
        "const Tensor& y, const Tensor& x",
    ),
)

# %%
# dtype-unchecked
# ~~~~~~~~~~~~~~~
# In ExecuTorch, taking a ``float`` pointer to a tensor of any other dtype gives garbage, with
# no message.

mistake(
    "executorch",
    "dtype-unchecked",
    (
        "project/generated/support/executorch.h",
        "tensor.scalar_type() != dtype",
        "false",
    ),
)

# %%
# output-not-resized
# ~~~~~~~~~~~~~~~~~~
# With a dynamic shape, ``out`` arrives at its largest size. If the kernel does not resize it,
# the result has extra rows.

mistake(
    "executorch",
    "output-not-resized",
    (
        EXECUTORCH,
        'support::resize("out", out, out_shape)',
        'support::check_dense("out", out)',
    ),
)

# %%
# kernel-throws
# ~~~~~~~~~~~~~
# The kernel throws a C++ exception. A device's build may have no exceptions, so report the
# error through the context.

mistake(
    "executorch",
    "kernel-throws",
    (
        EXECUTORCH,
        "if (failed(context, status)) return out;",
        "if (!status.ok()) throw std::runtime_error(status.message());",
    ),
)

# %%
# buffer-not-initialized
# ~~~~~~~~~~~~~~~~~~~~~~
# By default a program stores no initial value for a buffer that the model writes to, so the
# buffer starts with whatever was in memory.

COUNTER = (
    "    model = Model()\n    model.register_buffer('step', torch.tensor([10.0]))\n"
)
mistake(
    "executorch",
    "buffer-not-initialized",
    (EXPORT, "RECIPE.backend_config()", ""),
    given=[
        (MODEL, "0.5).relu()", "0.5) * self.step.add_(1)"),
        (MODEL, "    return Model().eval(),", f"{COUNTER}    return model,"),
    ],
)

# %%
# built-in-fault
# ~~~~~~~~~~~~~~
# Your kernels are right, but one of ExecuTorch's own, or the delegate, refuses a call of the
# model or gets it wrong. Here the remainder of a negative integer has the wrong sign.

WAY_OUT = '[model]\nrewrites = ["workarounds"]\n\n'
mistake(
    "executorch",
    "built-in-fault",
    (DESCRIPTION, WAY_OUT, ""),
    given=[
        (MODEL, ".relu()", ".mul(9).long() % 3"),
        before(DESCRIPTION, "[python]", WAY_OUT),
    ],
    syncs=True,
)

# %%
# Linking an application
# ----------------------
# If the application says that a kernel is not found, see `Kernel not found, error 0x14`_.
#
# missing-backend
# ~~~~~~~~~~~~~~~
# .. symptoms::
#
#    Backend … is not registered
#    Error::NotFound
#    0x20
#
# Part of the model was handed to a backend such as XNNPACK, and the application does not link
# that backend. From Python the error is ``0x20``: the wheel lacks the backend, or its library
# was not loaded. ``opsmith inspect model.pte`` says which backends a program needs.

mistake("runner", "missing-backend", (TARGETS, " executorch::backend_xnnpack", ""))

# %%
# no-scratch-memory
# ~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    Failed to allocate temp memory
#    No temp allocator provided
#    MemoryAllocationFailed
#    0x21
#
# A kernel calls ``allocate_temp``, and the application gave the method an allocator with no
# room. The error is ``0x21``.

ALLOCATION = """  const bool has_room = context.allocate_temp(256).ok();
  ET_KERNEL_CHECK(context, has_room, MemoryAllocationFailed, out);
"""
NO_ROOM = """Module module(arguments.program, Module::LoadMode::File, nullptr, nullptr,
                std::make_unique<executorch::runtime::MemoryAllocator>(0, nullptr));"""
mistake(
    "runner",
    "no-scratch-memory",
    ("project/generated/runner/main.cpp", "Module module(arguments.program);", NO_ROOM),
    given=[before(EXECUTORCH, "  core::scaled_add::compute(", ALLOCATION)],
)

# %%
# runner-differs
# ~~~~~~~~~~~~~~
# The program is right from Python and wrong from the C++ application. Here the application
# passes the inputs in the wrong order.

mistake(
    "runner",
    "runner-differs",
    (
        "project/generated/runner/main.cpp",
        "tensors.begin(), tensors.end()",
        "tensors.rbegin(), tensors.rend()",
    ),
)

# %%
# Under sanitizers, and on Arm
# ----------------------------
# These need ``opsmith check --deep``. :doc:`../start/catch_mistakes` shows more of them.
#
# undefined-behavior
# ~~~~~~~~~~~~~~~~~~
# .. symptoms::
#
#    runtime error: signed integer overflow
#    UndefinedBehaviorSanitizer
#
# The kernel does something that C++ leaves undefined, such as overflowing a signed integer.

mistake(
    "sanitizers",
    "undefined-behavior",
    before(CORE, LOOP, "  volatile int n = count;\n  n = n * (1 << 20);\n"),
)

# %%
# data-race
# ~~~~~~~~~
# .. symptoms::
#
#    ThreadSanitizer: data race
#
# Two threads write to the same memory. The ``values`` stage names this too, when a race
# changes a result.

mistake(
    "sanitizers",
    "data-race",
    before(CORE, LOOP, "  static volatile int calls;\n  calls = calls + 1;\n"),
)

# %%
# arm-differs
# ~~~~~~~~~~~
# The kernel is right on x86-64 and wrong on Arm. Here it assumes that a plain ``char`` is
# signed.

if shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64"):
    mistake("arm", "arm-differs", (CORE, "= x.data[i] +", "= -char(-1) * x.data[i] +"))

# %%
# cortex-m-differs
# ~~~~~~~~~~~~~~~~
# The kernel is right here, and wrong on a 32-bit microcontroller. Here it assumes that a
# ``size_t`` has 8 bytes.

has_board = shutil.which("arm-none-eabi-g++") and shutil.which("qemu-system-arm")
if has_board:
    half = (CORE, "= out.numel();", "= out.numel() * sizeof(size_t) / 8;")
    mistake("cortex-m", "cortex-m-differs", half)

# %%
# uses-heap
# ~~~~~~~~~
# The kernel allocates memory, and a microcontroller may have no heap.

if has_board:
    memory = "  float* volatile copy = new float[count];\n  delete[] copy;\n"
    mistake("cortex-m", "uses-heap", before(CORE, LOOP, memory))

# %%
# stack-too-large
# ~~~~~~~~~~~~~~~
# The kernel takes more stack than ``stack_bytes`` allows, as
# :doc:`/tutorials/executorch/small_devices` explains.

if has_board:
    array = "  volatile float tile[100000];\n  tile[0] = 0;\n  alpha += tile[0];\n"
    mistake("cortex-m", "stack-too-large", before(CORE, LOOP, array))

# %%
# A rebuilt library keeps running its old code
# --------------------------------------------
# .. symptoms::
#
#    has changed since this process loaded it
#
# A process cannot replace a library that it has loaded. Loading the same path again does
# nothing, and loading a copy under another name aborts. So if you change a library
# that you have loaded, as this page did under `Python has not loaded the kernels`_,

checker.close()
edit(CORE, "x.data[i] +", "x.data[i] -")

# %%
# you have to restart Python. :meth:`~opsmith.build.Build.load` says so, where
# ``torch.ops.load_library`` would be silent. ``opsmith check`` always uses a new process.

with expect_error("Restart the kernel"):
    build_project("project", targets=["my_ops_torch"]).load("my_ops_torch")

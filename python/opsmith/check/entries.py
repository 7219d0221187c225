"""Every kind of failure that a check can name, with the file to edit and the fix.

Each has an entry on the troubleshooting page, where it is really provoked.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    #: The role of the file to edit, as ``Description.file_for`` knows it.
    role: str
    fix: str


ENTRIES = {
    # Building and loading
    "missing-tool": Entry("description", "Install it, as the message says."),
    "compile-error": Entry(
        "cmake", "Mend the first error; later ones often follow from it."
    ),
    "cmake-error": Entry(
        "cmake", "Mend the CMake file, or the target's name in opsmith.toml."
    ),
    "undefined-symbol": Entry(
        "cmake",
        "Define the function with exactly the declared parameters, or add the source "
        "file or library that has it to the target.",
    ),
    "narrow-parameter": Entry(
        "executorch", "Declare a schema's int as int64_t, and its float as double."
    ),
    "string-abi": Entry(
        "cmake",
        "Remove -D_GLIBCXX_USE_CXX11_ABI=0, for this library and all that it links.",
    ),
    "two-copies": Entry(
        "cmake",
        "Compile each registration into one library only, and load that library from "
        "one path only.",
    ),
    "crash-on-load": Entry(
        "torch",
        "Look at what runs on load: static initializers, and schemas that PyTorch "
        "cannot parse or that disagree with their kernel.",
    ),
    "python-error": Entry("module", "Mend the Python code at that line."),
    "unknown-operator": Entry(
        "torch", "Make the schema's name and the operator in opsmith.toml agree."
    ),
    # PyTorch
    "bad-sample": Entry(
        "samples",
        "Make the samples, the reference and the schema take the same arguments.",
    ),
    "no-cpu-kernel": Entry(
        "torch", "Register a kernel under the CPU key, with exactly the schema's name."
    ),
    "signature-mismatch": Entry(
        "executorch",
        "Give the C++ function the schema's arguments, in the schema's order.",
    ),
    "sample-refused": Entry(
        "kernel", "Let the kernel accept this call, or take it out of the samples."
    ),
    "wrong-values": Entry(
        "kernel",
        "Mend the kernel. If it is the one that is right, update the reference.",
    ),
    "strides-ignored": Entry(
        "torch",
        "Make each tensor contiguous before you take its pointer, or refuse it.",
    ),
    "dtype-unchecked": Entry(
        "torch", "Check each tensor's dtype before you take its pointer."
    ),
    "shape-unchecked": Entry(
        "kernel",
        "Compare the arguments' shapes, and return an error before reading them.",
    ),
    "undeclared-mutation": Entry(
        "kernel",
        "Leave the argument alone and return new tensors, or declare it in the schema "
        "as Tensor(a!).",
    ),
    "crash": Entry(
        "kernel",
        "Look for an index out of bounds, a null pointer, or an abort where an error "
        "should be returned. Run the command under gdb for a stack trace.",
    ),
    "hang": Entry(
        "kernel",
        "Look for a loop that never ends. If it is only slow, raise --timeout.",
    ),
    "autograd-recursion": Entry(
        "torch",
        "Put `at::AutoDispatchBelowADInplaceOrView guard;` before the autograd kernel "
        "calls the operator again, or use torch.library.register_autograd.",
    ),
    "no-fake-kernel": Entry(
        "fake",
        "Register one with torch.library.register_fake, in a module that is imported.",
    ),
    "fake-shape": Entry(
        "fake", "Return the shape and dtype that the real kernel returns."
    ),
    "fake-strides": Entry(
        "fake",
        "Return the real kernel's strides. x.new_empty(shape) is contiguous, and "
        "torch.empty_like(x) copies the strides of x.",
    ),
    "fake-error": Entry(
        "fake",
        "Make it accept every call that the real kernel does, from shapes and dtypes "
        "alone: a fake tensor has no values.",
    ),
    "no-gradient": Entry(
        "gradient",
        "Add one with torch.library.register_autograd. If the operator is only for "
        "inference, say `gradients = false` in opsmith.toml.",
    ),
    "wrong-gradient": Entry(
        "gradient", "Return the reference's derivative for each argument, in order."
    ),
    "tracing-error": Entry(
        "model",
        "Keep control flow independent of tensors' values, and dynamic_shapes in line "
        "with what the model accepts.",
    ),
    # Export and ExecuTorch
    "fixed-size": Entry(
        "fake",
        "Keep sizes symbolic: do not pass them to int(), len() or range(). If they must "
        "be fixed, say `dynamic = false` in opsmith.toml.",
    ),
    "unbounded-size": Entry("model", 'Give the size a bound: Dim("name", max=...).'),
    "no-out-variant": Entry(
        "torch", "Define the out variant's schema beside the operator's."
    ),
    "out-variant-differs": Entry(
        "torch",
        "Repeat the operator's name and arguments exactly, then add one keyword-only "
        "Tensor(a!) for each result, and return those.",
    ),
    "swallowed-load-error": Entry(
        "module", "Let the error through instead of catching it, then mend the library."
    ),
    "lowering-error": Entry("lower", "Mend the step that the message names."),
    "kernel-name": Entry(
        "executorch",
        "Register the kernel under the out variant's name, overload included.",
    ),
    "missing-kernel": Entry(
        "cmake",
        "Register a kernel for it with EXECUTORCH_LIBRARY, and compile that file into a "
        "library that opsmith.toml lists.",
    ),
    "binding-differs": Entry(
        "executorch",
        "Pass the core the same arguments, in the same order, as the PyTorch binding does.",
    ),
    "output-not-resized": Entry(
        "executorch", "Resize each output to this call's shape before you fill it."
    ),
    "kernel-throws": Entry(
        "executorch",
        "Log the cause, call context.fail() and return, instead of throwing.",
    ),
    "buffer-not-initialized": Entry(
        "lower",
        "Pass InitializedMutableBufferPass([<buffer names>]) among the passes of "
        "ExecutorchBackendConfig.",
    ),
    "kernel-not-linked": Entry(
        "cmake", "Link the library that has the kernel to the runner."
    ),
    "kernel-dropped": Entry(
        "cmake",
        "Link a static library with $<LINK_LIBRARY:WHOLE_ARCHIVE,...>, and a shared one "
        "with --no-as-needed. A generated project's ::kernels target does that.",
    ),
    "missing-backend": Entry(
        "cmake", "Link the backend's library, such as executorch::backend_xnnpack."
    ),
    "no-scratch-memory": Entry(
        "runner",
        "Give the method a temp allocator with room for the kernel's scratch. Module's "
        "default one grows as needed.",
    ),
    "runner-differs": Entry(
        "runner",
        "Compare how the runner loads the program and its inputs with the template's.",
    ),
}

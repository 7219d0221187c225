"""Why a program does not load in ExecuTorch, or gives wrong results there."""

import difflib
import re

from opsmith._upstream import executorch
from opsmith.check.context.subject import Program, Subject, Trial
from opsmith.check.faults import Fault, define
from opsmith.check.judging.comparing import Outputs, last_outputs
from opsmith.check.variations.call import Kind
from opsmith.project.contents import lines_matching
from opsmith.project.layout import TARGETS
from opsmith.pte.needs import compare_with_runtime

_WRITE_ONE = (
    "Write one, starting from `opsmith add --schema {}`, or delegate that part."
)

# In PyTorch the core got the same call right, or never saw it.
_LEFT_TO_THE_BINDING = {Kind.DTYPE: "dtype-unchecked", Kind.STRIDES: "strides-ignored"}

define(
    "kernel-name",
    "executorch",
    "Register the kernel under the out variant's name, overload included.",
)
define(
    "missing-kernel",
    "cmake",
    "Register a kernel for it with EXECUTORCH_LIBRARY, and compile that file into a "
    "library that opsmith.toml lists.",
)
define(
    "missing-backend",
    "cmake",
    "Link the backend's library, such as executorch::backend_xnnpack.",
    TARGETS,
)
define(
    "binding-differs",
    "executorch",
    "Pass the core the same arguments, in the same order, as the PyTorch binding does.",
)
define(
    "output-not-resized",
    "executorch",
    "Resize each output to this call's shape before you fill it.",
)
define(
    "buffer-not-initialized",
    "lower",
    "Pass RECIPE.backend_config() to to_executorch, or an ExecutorchBackendConfig with "
    "InitializedMutableBufferPass([<buffer names>]) among its passes.",
)


def why_not_loaded(subject: Subject, program: Program, name: str) -> Fault:
    assert program.method
    lacks = compare_with_runtime({"forward": program.method})
    if lacks.missing_backends:
        cause = f"The Python runtime has no backend {lacks.missing_backends[0]}."
        return Fault("missing-backend", cause)
    if not lacks.missing_kernels:
        return Fault(
            "lowering-error",
            f"The runtime cannot load the program for {program.label}.",
        )
    missing = name if name in lacks.missing_kernels else lacks.missing_kernels[0]
    if missing in subject.session.loaded.kernels:
        cause = f"{missing} is registered only for other dtypes or dim orders."
        return Fault("missing-kernel", cause, "executorch")
    unused = subject.session.loaded.kernels - set(program.method.operators)
    if close := difflib.get_close_matches(
        missing, unused, n=1, cutoff=0 if missing == name else 0.7
    ):
        cause = f"The program calls {missing}, and the library registers {close[0]}."
        return Fault("kernel-name", cause)
    cause = f"No library registers a kernel for {missing}."
    if found := executorch.wheel_library_with(missing):
        return Fault(
            "missing-kernel",
            cause,
            fix=f"The wheel has it in {found[0].name}: {found[1]}.",
        )
    if missing != name and missing.startswith("aten::"):
        cause = f"The model calls {missing}, for which ExecuTorch has no kernel."
        return Fault("missing-kernel", cause, "model", _WRITE_ONE.format(missing))
    if missing == name and _binding_omits(subject, missing):
        fix = "Register it with EXECUTORCH_LIBRARY."
        return Fault("missing-kernel", cause, "executorch", fix)
    return Fault("missing-kernel", cause)


def _binding_omits(subject: Subject, kernel: str) -> bool:
    """If the binding does name the kernel, the build has left the binding out."""
    folder, binding = (
        subject.description.folder,
        subject.description.files.get("executorch"),
    )
    named = rf'^[^/\n]*"(\w+::)?{re.escape(kernel.partition("::")[2])}"'
    return bool(binding) and not any(
        lines_matching([folder / str(binding)], named, folder)
    )


def why_wrong(
    subject: Subject, program: Program, trial: Trial, actual: Outputs, cause: str
) -> Fault:
    assert program.method and trial.expected
    if trial.call and trial.call.kind in _LEFT_TO_THE_BINDING:
        return Fault(_LEFT_TO_THE_BINDING[trial.call.kind], cause, "executorch")
    planned = last_outputs(list(program.method.outputs), trial.expected)
    for name, output in actual.items():
        shape = getattr(output, "shape", None)
        if shape == planned[name].shape and shape != getattr(
            trial.expected[name], "shape", None
        ):
            return Fault(
                "output-not-resized",
                f"{cause} That is the largest shape that was planned.",
            )
    hint = subject.swap_hint(trial.call, actual) if trial.call else ""
    return Fault("binding-differs", f"{cause} In PyTorch it is right{hint}.")

"""Why the compiler rejects a project, where the line that it names is not the reason."""

import os
import re
from typing import NamedTuple

from opsmith.check.diagnoses import wheels
from opsmith.project.contents import lines_matching, sources_in
from opsmith.project.description import Description

_QUOTED = "['\u2018]([^'\u2019]+)['\u2019]"
_NO_HEADER = re.compile(r"^(\S+): No such file or directory|^'(\S+)' file not found")
_UNKNOWN_NAME = re.compile(
    rf"{_QUOTED} (?:is not a member of|was not declared|has not been declared|in namespace"
    rf"|does not name a type)|no (?:member|type) named {_QUOTED}|undeclared identifier {_QUOTED}"
)
_NEWER_STANDARD = re.compile(
    r"#error.*C\+\+(\d\d)|only available (?:with .-std=|from )[cC]\+\+(\d\d)"
)
_STANDARD = r"-std=\w+\+\+\w\w|CXX_STANDARD\s+\d\d|cxx_std_\d\d"
_FRAMEWORKS = re.compile(
    r"\b(at|c10|torch|executorch|exec_aten)::|\b(AT|TORCH|ET)_[A-Z]"
)
_ARGUMENT_TYPES = (
    "A kernel takes a schema's int as int64_t, its float as double, a tensor as "
    "const at::Tensor&, and a list as at::ArrayRef or std::vector."
)


class Reason(NamedTuple):
    cause: str
    fix: str
    #: Where it is not the line that the compiler names.
    file: str = ""


def why_rejected(
    description: Description, file: str, message: str, output: str
) -> Reason | None:
    """``file`` and ``message`` are those of the first error."""
    wheel = wheels.owner_of(file)
    if missing := _NO_HEADER.search(message):
        return _without_header(description, missing[1] or missing[2], wheel)
    if wheel and "TORCH_STABLE_ONLY" in message:
        return Reason(
            "That header belongs to PyTorch's full API, and the target is compiled for the "
            "stable ABI, with TORCH_TARGET_VERSION or TORCH_STABLE_ONLY.",
            "Include only torch/csrc/stable and torch/headeronly, or drop that definition.",
        )
    if wheel and _NEWER_STANDARD.search(output):
        return _with_old_standard(description, wheel, output)
    if wheel and (said := re.search(r"static.assert\w* failed[^:]*: (.*)", message)):
        is_for_a_kernel = "op_registration" in file or "boxing" in file
        return Reason(
            f"The headers of {wheel} refuse a type in the function that this line uses: "
            f"{said[1]}",
            _ARGUMENT_TYPES if is_for_a_kernel else "Change the type as that says.",
        )
    if "DeprecatedTypeProperties" in message:
        cause = "tensor.type() is given where PyTorch now wants a dtype or a device."
        return Reason(cause, "Use tensor.scalar_type(), or tensor.is_cuda().")
    unknown = _UNKNOWN_NAME.search(message)
    if unknown and _FRAMEWORKS.search(message + re.sub(r"^.*\n", "", output)[:300]):
        return _without_name(description, next(filter(None, unknown.groups())), message)
    return None


def _without_header(
    description: Description, name: str, includer: str | None
) -> Reason:
    build_file = description.file_for("cmake")
    for header in (*sources_in(description.folder), *wheels.headers()):
        # Both wheels have c10, and each needs its own.
        is_its_own = includer in (None, wheels.owner_of(str(header)))
        if str(header).endswith(f"/{name}") and is_its_own:
            folder = str(header).removesuffix(f"/{name}")
            is_inside = header.is_relative_to(description.folder)
            shown = os.path.relpath(folder, description.folder) if is_inside else folder
            return Reason(
                f"{name} is in {shown}, which is not on the include path.",
                "Add that folder to the target's include directories.",
                build_file,
            )
    if name == "Python.h":
        return Reason(
            "torch/extension.h and pybind11 need Python's headers, which are not on the "
            "include path.",
            "Include torch/library.h and ATen/ATen.h instead: an operator needs no Python. "
            "Or install and link Python's development files.",
        )
    if re.match(r"cu(da|blas|sparse|dnn)|c10/cuda/impl", name):
        return Reason(
            f"The source includes a header for CUDA, and {name} is not there: it needs the "
            "CUDA toolkit, and a CUDA build of PyTorch.",
            "Compile that include, and the code that needs it, only in a CUDA build.",
        )
    if re.match(r"(TH\w*|ATen|c10|caffe2|torch|executorch)/", name):
        return Reason(
            f"{name} is no part of {' or '.join(wheels.folders())}. The source was written "
            "for another version, or for a checkout.",
            "Remove the include, and use the present API for what came from it.",
        )
    return Reason(
        f"{name} is neither in the project nor in the wheels.",
        "Install the library that has it, and add it to the target.",
        build_file,
    )


def _with_old_standard(
    description: Description, wheel: str, output: str
) -> Reason | None:
    build_file = description.folder / description.file_for("cmake")
    needed = max(int(a or b) for a, b in _NEWER_STANDARD.findall(output))
    for place, text in lines_matching([build_file], _STANDARD, description.folder):
        return Reason(
            f"The build asks for `{text}`, and the headers of {wheel} need at least "
            f"C++{needed}.",
            "Ask for C++20, which PyTorch's full API needs.",
            place,
        )
    cause = f"The headers of {wheel} need at least C++{needed}, and the build does not ask for it."
    return Reason(cause, "Ask for C++20.", description.file_for("cmake"))


def _without_name(
    description: Description, spelled: str, message: str
) -> Reason | None:
    name = spelled.rpartition("::")[2]
    if not name.isidentifier():
        return None
    own = [file for file in sources_in(description.folder) if file.suffix == ".h"]
    if any(lines_matching(own, rf"\b{name}\b", description.folder)):
        return None
    if header := wheels.header_declaring(name):
        if "no member named" in message:
            return None
        return Reason(
            f"{name} is not declared there. {wheels.as_included(header)} has one.",
            "Include that header, and use the namespace that it gives.",
        )
    return Reason(
        f"The headers of {' and '.join(wheels.folders())} do not declare {name}. It is "
        "misspelt, or it belongs to another version.",
        "Use the name that this version has.",
    )

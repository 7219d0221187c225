"""Read a library's symbols, to say why it does not link or load."""

import re
import shutil
import subprocess
from pathlib import Path

from opsmith.check.diagnoses import wheels
from opsmith.check.diagnoses.declarations import disagreement, unqualified
from opsmith.check.faults import Fault, define
from opsmith.project.contents import lines_matching, sources_in
from opsmith.project.description import Description

_NARROW = re.compile(r"EValue::to<([^()]*)>\(\)")
_OF_THE_WHEELS = re.compile(
    r"([^(<]* )?(at|c10|caffe2|torch|executorch|pybind11)::|(aoti_)?torch_|THP"
)
_OF_OTHERS = {
    r"GOMP_|omp_|__kmpc_": ("OpenMP's", "Link OpenMP::OpenMP_CXX, or with -fopenmp."),
    r"_?Py[A-Z_]": (
        "Python's",
        "Leave out pybind11 and torch/extension.h, or link Python.",
    ),
}
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cxx")

define(
    "undefined-symbol",
    "cmake",
    "Define the function with exactly the declared parameters, or add the source "
    "file or library that has it to the target.",
)
define(
    "narrow-parameter",
    "executorch",
    "Declare a schema's int as int64_t, and its float as double.",
)
define(
    "string-abi",
    "cmake",
    "Remove -D_GLIBCXX_USE_CXX11_ABI=0, for this library and all that it links.",
)


def symbols(library: Path, *options: str) -> list[tuple[int, str]]:
    """Return the address and the C++ name of each symbol; none where nm is missing."""
    if not shutil.which("nm"):
        return []
    listing = subprocess.run(
        ["nm", "-C", *options, library], capture_output=True, text=True
    )
    rows = re.findall(r"^([0-9a-f]*) +\w (.+)$", listing.stdout, re.MULTILINE)
    return [(int(address or "0", 16), name) for address, name in rows]


def definitions(library: Path) -> tuple[set[str], set[bytes]]:
    """Return the namespaces that a library claims as its own, and its schemas' names."""
    data = library.read_bytes()
    claims = re.findall(
        r"TORCH_LIBRARY_static_init_(\w+)", "\n".join(s for _, s in symbols(library))
    )
    return set(claims), set(re.findall(rb"\0([\w.:]+)\([ -~]*\) *->", data))


def demangled(name: str) -> str:
    if not shutil.which("c++filt"):
        return name
    return subprocess.run(
        ["c++filt", name], capture_output=True, text=True
    ).stdout.strip()


def explain_undefined(name: str, description: Description) -> Fault:
    """Say why nothing defines a symbol that the project needs."""
    folder, (entry, cause) = description.folder, _entry_and_cause(name)
    if entry != "undefined-symbol":
        return Fault(entry, cause)
    if found := disagreement(folder, name):
        fix = "Give the definition the declared parameters, which the bindings call."
        return _undefined(found.cause, fix, found.place)
    word = unqualified(name)
    word = word.split()[-1] if word.strip() else name
    for prefix, whose in _OF_OTHERS.items():
        if re.match(prefix, name):
            return _undefined(
                f"{cause} It is {whose[0]}, which is not linked.", whose[1]
            )
    sources = [file for file in sources_in(folder) if file.suffix in _COMPILED]
    if _OF_THE_WHEELS.match(name):
        uses = lines_matching(sources, rf"\b{re.escape(word)}\b", folder)
        return _in_the_wheels(name, word, next(uses, ("",))[0]) or Fault(entry, cause)
    definition = rf"^[\w:<>&*\" ]+[ *&:]{re.escape(word)}\([^;{{}}]*\)[\w ]*\s*\{{"
    for place, text in lines_matching(sources, definition, folder):
        return _defined_elsewhere(description, name, place, " ".join(text[:-1].split()))
    # A C function, or one that only a header declares, is more likely a library's.
    declaration = rf"^[\w:<>&* ]+[ *&]{re.escape(word)}\([^;{{}}]*\)[\w ]*;"
    for place, text in lines_matching(sources, declaration, folder):
        if "(" in name and not text[0].isspace():
            return _undefined(f"{cause} {place} only declares it.", "", place)
    return Fault(entry, cause)


def _undefined(cause: str, fix: str, file: str = "") -> Fault:
    fault = Fault("undefined-symbol", cause, fix=fix)
    fault.file = file
    return fault


def _in_the_wheels(name: str, word: str, use: str) -> Fault | None:
    if not shutil.which("nm"):
        return None
    others: list[str] = []
    for library in wheels.libraries_naming(word):
        defined = [symbol for _, symbol in symbols(library, "-D", "--defined-only")]
        if name in defined:
            return _undefined(
                f"{library.name} defines {name}, and the library is not linked to it.",
                f"Link {library}.",
            )
        others += [s for s in defined if re.search(rf"::{re.escape(word)}[<(\[]", s)]
    whose = " nor ".join(wheels.folders())
    if "<" in name.partition("(")[0] and others:
        types = dict.fromkeys(
            re.findall(rf"{word}<([\w ]+?)(?: const)?>", " ".join(others))
        )
        return _undefined(
            f"The library calls {name}, which is not compiled for that type. It is for: "
            f"{', '.join(types)}.",
            "Use one of those. A 64-bit integer is int64_t.",
            use,
        )
    if others:
        return _undefined(
            f"Neither {whose} defines {name}. There is only {others[0]}.",
            "Compile the library against the headers of the version that loads it.",
        )
    return _undefined(
        f"Neither {whose} defines {name}, in any library that can be linked.",
        "Compile against this version's headers, and use only what its wheel has.",
        use,
    )


def _defined_elsewhere(
    description: Description, name: str, place: str, text: str
) -> Fault:
    file = place.partition(":")[0]
    builds = (
        each.read_text(errors="replace")
        for each in sources_in(description.folder)
        if each.name.endswith((".cmake", "CMakeLists.txt", "setup.py"))
    )
    if "<" in name.partition("(")[0]:
        cause = (
            f"The template is defined in {file}, which does not compile it as {name}."
        )
        return _undefined(cause, "Move it into its header, or instantiate it.", place)
    if not any(Path(file).name in build or "glob" in build.lower() for build in builds):
        cause = f"{file} defines {name}, and the build does not compile that file."
        return _undefined(cause, "Add it to the target's sources.")
    if ("(" in name) == (file.endswith(".c") or 'extern "C"' in text):
        cause = f"{name} is declared for one of C and C++, and {file} defines it for the other."
        return _undefined(cause, 'Declare it as extern "C" on both sides.', place)
    return _undefined(
        f"Nothing that is linked defines {name}. {file} has `{text}`.",
        "Give the two the same namespace and parameters, and link that file.",
        place,
    )


def _entry_and_cause(name: str) -> tuple[str, str]:
    if narrow := _NARROW.search(name):
        return "narrow-parameter", (
            f"An ExecuTorch kernel has a parameter of type {narrow[1]}, which the "
            "runtime cannot supply."
        )
    # The new ABI's string is std::__cxx11::basic_string.
    if re.search(r"\bstd::(basic_)?string\b", name) and "__cxx11" not in name:
        return "string-abi", (
            "The library was compiled with the old C++ string ABI, and the wheels use "
            f"the new one. It asks for {name}."
        )
    return "undefined-symbol", f"Nothing defines {name}."

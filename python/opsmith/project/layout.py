"""Where the files of a generated project are, and the keys that follow from that."""

from typing import Any

#: The folder of the generated C++ and CMake.
GENERATED = "generated"
#: The generated Python, within the project's package.
GENERATED_MODULES = "_generated"
#: How the paths of two generated files end.
REGISTRATIONS = f"{GENERATED_MODULES}/registrations.py"
TARGETS = "cmake/targets.cmake"


def implied_keys(package: str, generated: str = GENERATED) -> dict[str, dict[str, Any]]:
    """Return the tables that opsmith.toml need not have, as it would spell them."""
    files = {
        "torch": "bindings/torch.cpp",
        "executorch": "bindings/executorch.cpp",
        "runner": "runner/main.cpp",
    }
    return {
        "python": {
            "model": f"{package}.model:example",
            "lower": f"{package}.export:lower",
        },
        "build": {
            "torch": [f"{package}_torch"],
            "executorch": [f"{package}_executorch"],
            "runner": f"{package}_runner",
        },
        "files": {role: f"{generated}/{n}".lstrip("/") for role, n in files.items()},
    }

"""The toolchain stage: the compiler, CMake and the wheels are there."""

import re
import shlex
import sys
from importlib.util import find_spec

from opsmith.build import ToolchainError, find_toolchain
from opsmith.check.faults import ENTRIES, Failed, define
from opsmith.check.report import Finding
from opsmith.project.description import Description, DescriptionError

define("missing-tool", "description", "Install it, as the message says.")


def run(description: Description) -> tuple[str, dict[str, str]]:
    """Return the note, and what tells these tools from any others."""
    wheels = ["torch", *(["executorch"] if description.executorch else [])]
    try:
        for name in wheels:
            if find_spec(name) is None:
                raise ToolchainError(
                    f"{name} is not installed: run `pip install {name}`."
                )
        if not description.targets(with_runner=True) and not description.setup:
            return "nothing to compile", {}
        toolchain = find_toolchain()
    except ToolchainError as error:
        reproduce = '"${CXX:-c++}" --version && ' + shlex.join(
            [sys.executable, "-c", f"import {', '.join(wheels)}"]
        )
        fix = ENTRIES["missing-tool"].fix
        raise Failed(Finding("missing-tool", str(error), fix, "", reproduce)) from None
    options = {name: str(value) for name, value in description.options.items()}
    for name, flags in (toolchain.flags | options).items():
        if re.search(r"-fsanitize=\S*(address|thread|memory|leak)", flags):
            raise DescriptionError(
                f"{name} asks for a sanitizer, and Python cannot load a library that was "
                "built with one. Leave it out, and run `opsmith check --deep`, which "
                "runs the core under ASan, UBSan and TSan."
            )
    versions = toolchain.versions
    note = ", ".join(f"{name} {versions[name]}" for name in wheels if name in versions)
    return note, toolchain.identity()

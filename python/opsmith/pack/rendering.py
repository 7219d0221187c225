"""The files of a packed folder that depend on its model."""

import importlib.metadata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jinja2

from opsmith.pack.runtime import Runtime
from opsmith.scaffold.files import formatted
from opsmith.system import literals

if TYPE_CHECKING:
    from opsmith.aqlm.deployment.runner.turns import Trim


@dataclass(frozen=True)
class Frame:
    package: str
    runtime: Runtime
    has_kernels: bool
    #: The README's template, and what only that one takes.
    readme_name: str
    facts: Mapping[str, Any]
    #: The CMake variables that the kernels are built with.
    settings: Mapping[str, str | bool] = field(default_factory=dict)

    @cached_property
    def build_files(self) -> dict[str, str]:
        names = ("CMakeLists.txt", "runtime.cmake", "ios.xcconfig")
        header = "turns.h" if self.runtime.is_for_text else "inputs.h"
        place = (
            header if self.runtime.is_for_text else f"include/{self.package}/{header}"
        )
        operators = (*self.runtime.selected, *self.runtime.quantized)
        return {name: self.render(name) for name in names} | {
            "operators.txt": "".join(f"{name}\n" for name in operators),
            **formatted({place: self.render(header)}),
        }

    def readme(self, own_bytes: int, program_bytes: int) -> str:
        """:param own_bytes: The self-test's size, when the runtime is a shared library."""
        own = (
            "This folder's kernels and self-test"
            if self.has_kernels
            else "The self-test"
        )
        return self.steps(
            size={own: own_bytes} | self.runtime.sizes(), program_bytes=program_bytes
        )

    def steps(self, **sizes: Any) -> str:
        is_for_text = self.runtime.is_for_text
        return self.render(
            self.readme_name,
            **sizes,
            version=".".join(importlib.metadata.version("executorch").split(".")[:2]),
            shipped="`model.pte`" + " and `tokenizer.json`" * is_for_text,
            frameworks=[
                "executorch",
                *["executorch_llm"] * is_for_text,
                *self.runtime.libraries,
            ],
        )

    def render(self, name: str, **more: Any) -> str:
        template = _ENVIRONMENT.get_template(f"{name}.jinja")
        return template.render(**vars(self), **self.facts, **more)


def _bytes(count: int) -> str:
    return (
        f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{max(1, round(count / 1e3))} KB"
    )


def _kotlin_trim(name: str, trim: "Trim") -> str:
    sides = (("Start", trim.left), ("End", trim.right))
    return name + "".join(
        f".trim{side} {{ it in {literals.kotlin_string(spaces)} }}"
        for side, spaces in sides
        if spaces
    )


def _swift_trim(name: str, trim: "Trim") -> str:
    patterns = [f"^[{trim.left}]+"] * bool(trim.left) + [f"[{trim.right}]+\\z"] * bool(
        trim.right
    )
    pattern = literals.swift_string("|".join(patterns))
    call = (
        f'.replacingOccurrences(of: {pattern}, with: "", options: .regularExpression)'
    )
    return name + call * bool(patterns)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("opsmith.pack"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters.update(
    bytes=_bytes,
    cell=literals.markdown_cell,
    cmake=literals.cmake_string,
    code=lambda names: ", ".join(f"`{name}`" for name in names),
    cpp=literals.cpp_string,
    kotlin=literals.kotlin_string,
    kotlin_trim=_kotlin_trim,
    swift=literals.swift_string,
    swift_trim=_swift_trim,
)

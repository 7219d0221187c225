"""What a model needs of an ExecuTorch that is built from source, and how large that is."""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from importlib import resources

from opsmith._upstream.executorch import wheel_library_with

# The runtime registers 28 kernels of its own, and the quantized library 19 whatever is selected.
_ROOM_FOR_PRIMITIVES, _ROOM_FOR_QUANTIZED = 48, 32
_FOR_MODULE = ("DATA_LOADER", "FLAT_TENSOR", "NAMED_DATA_MAP", "MODULE", "TENSOR")
_ONLY_OPTIMIZED = {"aten::_fft_c2r.out", "aten::_fft_r2c.out", "aten::linear.out"}
_ONLY_MOVES_DATA = re.compile("copy|clone")


@dataclass(frozen=True)
class Runtime:
    #: The built-in operators, from the usual library and from the quantized one.
    selected: list[str]
    quantized: list[str]
    #: How many kernels the folder registers.
    own: int
    has_xnnpack: bool
    is_for_text: bool = False

    @classmethod
    def of(
        cls,
        operators: Iterable[str],
        own: Collection[str],
        delegates: Collection[str],
        is_for_text: bool = False,
    ) -> "Runtime":
        found = {n: wheel_library_with(n) for n in sorted({*operators} - {*own})}
        files = {name: library[0].name for name, library in found.items() if library}
        quantized = [name for name, file in files.items() if "quantized" in file]
        selected = [name for name in files if name not in quantized]
        return cls(
            selected, quantized, len(own), "XnnpackBackend" in delegates, is_for_text
        )

    @property
    def only_optimized(self) -> list[str]:
        """The operators that have no portable kernel."""
        return sorted(_ONLY_OPTIMIZED.intersection(self.selected))

    @property
    def needs_optimized(self) -> bool:
        return bool(self.only_optimized)

    @property
    def prefers_optimized(self) -> bool:
        computes = not all(map(_ONLY_MOVES_DATA.search, self.selected))
        return computes and not self.needs_optimized

    @property
    def options(self) -> list[str]:
        """Those that must be on, without their prefix ``EXECUTORCH_BUILD_``."""
        extensions = [*_FOR_MODULE, *("LLM", "LLM_RUNNER") * self.is_for_text]
        return [
            *(f"EXTENSION_{name}" for name in extensions),
            *["XNNPACK"] * self.has_xnnpack,
            *["KERNELS_QUANTIZED"] * bool(self.quantized),
            *["KERNELS_OPTIMIZED"] * self.needs_optimized,
        ]

    @property
    def libraries(self) -> list[str]:
        """The wheel's targets have the same names as Apple's frameworks."""
        return [
            *["kernels_optimized"] * bool(self.selected),
            *["kernels_quantized"] * bool(self.quantized),
            *["backend_xnnpack"] * self.has_xnnpack,
        ]

    @property
    def room(self) -> int:
        others = _ROOM_FOR_PRIMITIVES + _ROOM_FOR_QUANTIZED * bool(self.quantized)
        return len(self.selected) + self.own + others

    def sizes(self) -> dict[str, int]:
        """Return the bytes that each part adds to a program. packing.md has the method."""
        known = json.loads(
            resources.files(__package__).joinpath("sizes.json").read_bytes()
        )
        operators = known["operators"]
        usual = sorted(operators.values())[len(operators) // 2]
        parts = {
            "The runtime": known["runtime"],
            f"Built-in kernels ({len(self.selected)}), at most": sum(
                operators.get(name, usual) for name in self.selected
            ),
            "The quantized kernels": known["quantized"] * bool(self.quantized),
            "XNNPACK": known["xnnpack"] * self.has_xnnpack,
            "The LLM runner and its tokenizers": known["llm_runner"] * self.is_for_text,
        }
        return {part: count for part, count in parts.items() if count}

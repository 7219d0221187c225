"""The language of a file, as Pygments names it."""

from pathlib import PurePath

COMPILED = frozenset({"c", "c++", "cpp", "cuda", "glsl"})

_LANGUAGES = {
    **dict.fromkeys((".c", ".cc", ".cpp", ".cxx", ".h", ".hpp"), "cpp"),
    **dict.fromkeys((".cu", ".cuh"), "cuda"),
    **dict.fromkeys((".comp", ".glsl"), "glsl"),
    ".cmake": "cmake",
    "CMakeLists.txt": "cmake",
    ".py": "python",
    ".toml": "toml",
}


def language_of(file: PurePath) -> str:
    return _LANGUAGES.get(file.name) or _LANGUAGES.get(file.suffix, "text")

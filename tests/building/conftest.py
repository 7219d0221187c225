import pytest
from helpers import write


@pytest.fixture
def project(tmp_path, private_cache):
    """A program that prints a number from a shared library, under an awkward path."""
    folder = tmp_path / "mon projet é"
    write(
        folder / "CMakeLists.txt",
        """
        cmake_minimum_required(VERSION 3.28)
        project(numbers CXX)
        add_library(number SHARED number.cpp)
        set_target_properties(number PROPERTIES VERSION 1.2 SOVERSION 1)
        target_compile_definitions(number PRIVATE "EXTRA=${EXTRA}+0")
        add_library(wrapper SHARED wrapper.cpp)
        target_link_libraries(wrapper PRIVATE number)
        add_executable(show show.cpp)
        target_link_libraries(show PRIVATE number)
        """,
    )
    write(tmp_path / "outside.h", "constexpr int kBase = 40;\n")
    write(
        folder / "number.cpp",
        '#include "../outside.h"\nint number() { return kBase + 2 + EXTRA; }\n',
    )
    write(folder / "wrapper.cpp", "int number();\nint wrapped() { return number(); }\n")
    write(
        folder / "show.cpp",
        '#include <cstdio>\nint number();\nint main() { std::printf("%d", number()); }\n',
    )
    return folder

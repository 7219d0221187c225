# Clang for Arm, as the NDK has it, with the C and C++ libraries of Debian's cross compiler.
include("${CMAKE_CURRENT_LIST_DIR}/../../cpp/common/cmake/aarch64-linux.cmake")
set(CMAKE_CXX_COMPILER clang++)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)

# Builds a project's cores, and no binding, into a program that replays calls of them.
cmake_minimum_required(VERSION 3.28)
project(replay LANGUAGES CXX)

string(TOUPPER "${PACKAGE}" prefix)
set(${prefix}_TORCH OFF CACHE BOOL "")
set(${prefix}_EXECUTORCH OFF CACHE BOOL "")
add_subdirectory("${PROJECT}" project)

list(JOIN HEADERS "\"\n#include \"" included)
file(CONFIGURE OUTPUT cores.h @ONLY
  CONTENT "#include \"@included@\"\n#define CORES @CORES@\n")
add_executable(replay main.cpp)
target_include_directories(replay PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(replay PRIVATE ${PACKAGE}_core)
# Only the core needs to be fast, and this compiles in half the time.
target_compile_options(replay PRIVATE -O0 -Wall -Wextra)

if(CMAKE_SYSTEM_NAME STREQUAL "Generic")
  add_library(board OBJECT board/board.cpp)
  target_compile_options(board PRIVATE -Wall -Wextra)
  target_compile_definitions(replay PRIVATE ON_BOARD)
  target_link_libraries(replay PRIVATE board)
  target_link_options(replay PRIVATE --specs=rdimon.specs -nostartfiles
    -T "${PROJECT_SOURCE_DIR}/board/memory.ld" LINKER:--wrap=_malloc_r,--gc-sections)
else()
  find_package(Threads REQUIRED)
  target_link_libraries(replay PRIVATE Threads::Threads)
endif()

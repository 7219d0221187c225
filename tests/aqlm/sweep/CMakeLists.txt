cmake_minimum_required(VERSION 3.28)
project(aqlm_sweep LANGUAGES CXX)

set(AQLM_TORCH OFF)
set(AQLM_EXECUTORCH OFF)
add_subdirectory(../../../cpp/aqlm aqlm)

find_package(Threads REQUIRED)
add_executable(sweep sweep.cpp)
target_compile_options(sweep PRIVATE -Wall -Wextra)
target_link_libraries(sweep PRIVATE aqlm_core Threads::Threads)

set(decoder ../../../cpp/aqlm/decoder)
add_executable(heads
  heads.cpp ${decoder}/scoring.cpp ${decoder}/screening.cpp ${decoder}/table.cpp)
target_compile_options(heads PRIVATE -Wall -Wextra)
target_link_libraries(heads PRIVATE aqlm_core)

cmake_minimum_required(VERSION 3.28)
project(opsmith_aqlm LANGUAGES CXX)
cmake_path(SET common NORMALIZE "${PROJECT_SOURCE_DIR}/../common")
include("${common}/cmake/wheels.cmake")

option(AQLM_TORCH "Build the PyTorch library" ON)
option(AQLM_EXECUTORCH "Build the ExecuTorch kernels" ON)
option(AQLM_RUNNER "Build a C++ runner that has the kernels" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-Wall -Wextra)

set(instruction_sets
  core/instruction_sets/avx2.cpp core/instruction_sets/avx512.cpp
  core/instruction_sets/avx512_integers.cpp core/instruction_sets/avx512_nibbles.cpp
  core/instruction_sets/avx512_tables.cpp
  core/instruction_sets/neon.cpp core/instruction_sets/portable.cpp)
add_library(aqlm_core STATIC
  core/call.cpp core/evidence.cpp core/floats.cpp core/halves.cpp core/linear.cpp
  core/narrow.cpp ${instruction_sets})
target_include_directories(aqlm_core PUBLIC "${PROJECT_SOURCE_DIR}" "${common}")
target_compile_features(aqlm_core PUBLIC cxx_std_17)
# A multiplication fused in one copy of a loop and not in another would make the bits
# depend on how the rows are divided.
target_compile_options(aqlm_core PRIVATE -ffp-contract=off)
# Their vectors are explicit. Left alone, compilers turn the scalar lookups into slower
# lane inserts.
set(scalar -fno-tree-vectorize -fno-tree-slp-vectorize)
set_source_files_properties(${instruction_sets} PROPERTIES COMPILE_OPTIONS "${scalar}")

if(AQLM_TORCH)
  find_torch()
  add_library(aqlm_torch SHARED torch/binding.cpp)
  target_link_libraries(aqlm_torch PRIVATE aqlm_core torch::stable)

  # The tutorial's kernels, each one step nearer to the core's.
  add_library(aqlm_steps SHARED steps/binding.cpp steps/steps.cpp)
  target_link_libraries(aqlm_steps PRIVATE aqlm_core torch::stable)
  set_source_files_properties(steps/steps.cpp PROPERTIES COMPILE_OPTIONS "${scalar}")
endif()

if(AQLM_EXECUTORCH)
  find_executorch()
  set(decoder decoder/attention.cpp decoder/elementwise.cpp decoder/scoring.cpp
    decoder/screening.cpp decoder/table.cpp)
  set_source_files_properties(${decoder} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
  add_library(aqlm_binding OBJECT ${decoder}
    executorch/binding.cpp executorch/decoder.cpp executorch/tables.cpp)
  target_link_libraries(aqlm_binding PUBLIC aqlm_core executorch::runtime)
  add_library(aqlm_executorch SHARED)
  target_link_libraries(aqlm_executorch PRIVATE aqlm_binding)

  # What an app links. Nothing calls the kernels by name, so a linker would drop them.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")  # Xcode builds no library without a source.
  add_library(aqlm_executorch_static STATIC "${PROJECT_BINARY_DIR}/empty.cpp")
  target_link_libraries(aqlm_executorch_static PRIVATE aqlm_binding)
  add_library(aqlm_kernels INTERFACE)
  add_library(aqlm::kernels ALIAS aqlm_kernels)
  target_link_libraries(aqlm_kernels INTERFACE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,aqlm_executorch_static>" executorch::runtime)

  # begin: generator
  add_executable(aqlm_generate generator/main.cpp generator/model.cpp)
  target_link_libraries(aqlm_generate PRIVATE aqlm_binding executorch::kernels_optimized)
  # end: generator
  # EXECUTORCH_OPTIMIZE_SIZE turns them off for the whole tree.
  target_compile_options(aqlm_generate PRIVATE -fexceptions)
  if(NOT PROJECT_IS_TOP_LEVEL)
    set_target_properties(aqlm_generate PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endif()

if(AQLM_EXECUTORCH AND AQLM_RUNNER)
  # begin: runner
  file(GLOB runner CONFIGURE_DEPENDS "${common}/runner/*.cpp")
  add_executable(aqlm_runner ${runner})
  # aqlm_binding is an object library, so the linker cannot drop its registration.
  target_link_libraries(aqlm_runner PRIVATE
    aqlm_binding executorch::kernels_optimized executorch::backend_xnnpack)
  # end: runner
endif()

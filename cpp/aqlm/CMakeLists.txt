cmake_minimum_required(VERSION 3.28)
project(opsmith_aqlm LANGUAGES CXX)
# The wheel lookup and the tensor views are the template's.
cmake_path(SET template NORMALIZE "${PROJECT_SOURCE_DIR}/../template")
include("${template}/cmake/wheels.cmake")

option(AQLM_TORCH "Build the PyTorch library" ON)
option(AQLM_EXECUTORCH "Build the ExecuTorch kernels" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_compile_options(-Wall -Wextra)

add_library(aqlm_core STATIC core/direct.cpp core/linear.cpp core/lookup.cpp)
target_include_directories(aqlm_core PUBLIC "${PROJECT_SOURCE_DIR}" "${template}")
target_compile_features(aqlm_core PUBLIC cxx_std_17)
# Its vectors are explicit. Left alone, compilers turn the scalar lookups into slower
# lane inserts.
set_source_files_properties(core/lookup.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-tree-vectorize;-fno-tree-slp-vectorize")

if(AQLM_TORCH)
  find_torch()
  add_library(aqlm_torch SHARED torch/binding.cpp)
  target_link_libraries(aqlm_torch PRIVATE aqlm_core torch::stable)
endif()

if(AQLM_EXECUTORCH)
  find_executorch()
  add_library(aqlm_executorch SHARED executorch/binding.cpp)
  target_link_libraries(aqlm_executorch PRIVATE aqlm_core executorch::runtime)
endif()

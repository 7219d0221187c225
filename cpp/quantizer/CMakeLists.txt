cmake_minimum_required(VERSION 3.28)
project(opsmith_quantizer LANGUAGES CXX)
# The wheel lookup and the tensor helpers are the template's.
cmake_path(SET template NORMALIZE "${PROJECT_SOURCE_DIR}/../template")
include("${template}/cmake/wheels.cmake")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_torch()
add_library(quantizer SHARED core/search.cpp core/sums.cpp torch/binding.cpp)
target_include_directories(quantizer PRIVATE "${PROJECT_SOURCE_DIR}" "${template}")
target_compile_options(quantizer PRIVATE -Wall -Wextra -ffp-contract=fast)
target_link_libraries(quantizer PRIVATE torch::stable)

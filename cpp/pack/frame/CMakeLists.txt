cmake_minimum_required(VERSION 3.28)
project(my_ops_packed LANGUAGES CXX)
option(MY_OPS_SELFTEST "Build the example and the self-test" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Defines my_ops::kernels, which keeps the linker from dropping the kernels.
set(MY_OPS_TORCH OFF)
set(MY_OPS_RUNNER OFF)
add_subdirectory(kernels)
if(TARGET my_ops_executorch)
  # Only Python loads the shared library, and iOS would want it signed.
  set_target_properties(my_ops_executorch PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(MY_OPS_SELFTEST)
  enable_testing()
  add_library(my_ops_stored STATIC selftest/stored.cpp)
  target_link_libraries(my_ops_stored PUBLIC executorch::runtime)
  add_executable(my_ops_example example.cpp)
  add_executable(my_ops_selftest selftest/main.cpp)
  foreach(program IN ITEMS my_ops_example my_ops_selftest)
    target_link_libraries(${program} PRIVATE
      my_ops_stored my_ops::kernels executorch::kernels_optimized)
    target_compile_options(${program} PRIVATE -Wall -Wextra)
    add_test(NAME ${program} COMMAND ${program} "${PROJECT_SOURCE_DIR}")
  endforeach()
endif()

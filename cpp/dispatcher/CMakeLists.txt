cmake_minimum_required(VERSION 3.28)
project(dispatcher_lessons LANGUAGES CXX)
include(../common/cmake/wheels.cmake)
find_torch()
add_compile_options(-Wall -Wextra)
# Let gcc use a gigabyte before it collects garbage, which walks all of ATen's headers.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576>)

# begin: libraries
add_library(demo_schema SHARED schema.cpp)
add_library(demo_cpu SHARED cpu.cpp)
target_link_libraries(demo_schema PRIVATE torch::aten)
target_link_libraries(demo_cpu PRIVATE torch::aten)
# end: libraries

foreach(lesson IN ITEMS autograd unguarded autocast)
  add_library(demo_${lesson} SHARED ${lesson}.cpp)
  target_link_libraries(demo_${lesson} PRIVATE torch::aten)
endforeach()

add_library(demo_stable SHARED stable.cpp)
target_link_libraries(demo_stable PRIVATE torch::stable)

add_library(toy_device SHARED toy/device.cpp toy/memory.cpp toy/arithmetic.cpp)
add_library(toy_fallback SHARED toy/fallback.cpp)
target_link_libraries(toy_device PRIVATE torch::aten)
target_link_libraries(toy_fallback PRIVATE torch::aten)

# ATen's headers take longer to compile than these files, so read them once.
set_target_properties(toy_device PROPERTIES UNITY_BUILD ON)
# Each file instantiates their templates again, so even an empty one would take seconds.
# The target that precompiles them therefore holds a lesson.
add_library(aten_headers OBJECT composite.cpp)
add_library(demo_composite SHARED)
target_link_libraries(demo_composite PRIVATE aten_headers torch::aten)
set_target_properties(aten_headers PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(aten_headers PRIVATE torch::aten)
target_precompile_headers(aten_headers PRIVATE
  <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h> <torch/library.h>)
set(untimed demo_schema demo_autograd demo_unguarded demo_autocast toy_device toy_fallback)
foreach(library IN ITEMS demo_cpu ${untimed})
  target_precompile_headers(${library} REUSE_FROM aten_headers)
endforeach()

# gcc is slow to optimize ATen's templates, and no page times these.
foreach(library IN LISTS untimed)
  target_compile_options(${library} PRIVATE
    $<$<AND:$<CXX_COMPILER_ID:GNU>,$<CONFIG:Release>>:-Og>)
endforeach()

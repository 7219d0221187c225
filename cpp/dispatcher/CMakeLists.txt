cmake_minimum_required(VERSION 3.28)
project(dispatcher_lessons LANGUAGES CXX)
include(../template/cmake/wheels.cmake)
find_torch()
add_compile_options(-Wall -Wextra)

# begin: libraries
add_library(demo_schema SHARED schema.cpp)
add_library(demo_cpu SHARED cpu.cpp)
target_link_libraries(demo_schema PRIVATE torch::aten)
target_link_libraries(demo_cpu PRIVATE torch::aten)
# end: libraries

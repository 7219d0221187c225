cmake_minimum_required(VERSION 3.28)
project(my_ops LANGUAGES CXX)
include(generated/cmake/targets.cmake)

# EDIT: add the kernels' other sources and the libraries that they call, like this:
#   target_link_libraries(my_ops_core PRIVATE some_library)

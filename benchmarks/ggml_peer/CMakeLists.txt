cmake_minimum_required(VERSION 3.28)
project(ggml_peer LANGUAGES C CXX)

set(GGML_SOURCE "" CACHE PATH "The ggml folder of llama.cpp")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(GGML_NATIVE ON CACHE BOOL "")
add_subdirectory("${GGML_SOURCE}" ggml EXCLUDE_FROM_ALL)

add_library(ggml_peer SHARED peer.cpp)
target_link_libraries(ggml_peer PRIVATE ggml-cpu ggml-base)

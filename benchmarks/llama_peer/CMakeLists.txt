cmake_minimum_required(VERSION 3.28)
project(llama_peer LANGUAGES C CXX)

set(LLAMA_CPP "" CACHE PATH "The source of llama.cpp")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(GGML_NATIVE ON CACHE BOOL "")
add_subdirectory("${LLAMA_CPP}" llama EXCLUDE_FROM_ALL)

add_library(llama_peer SHARED model.cpp product.cpp)
target_link_libraries(llama_peer PRIVATE llama ggml-cpu ggml-base)

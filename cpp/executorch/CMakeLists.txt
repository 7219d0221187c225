cmake_minimum_required(VERSION 3.28)
project(executorch_lessons LANGUAGES CXX)
include(../common/cmake/wheels.cmake)
find_executorch()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra)

foreach(kernel IN ITEMS erfinv erfinv_float median_filter normalize streaming swiglu)
  add_library(${kernel} SHARED ${kernel}.cpp)
  target_link_libraries(${kernel} PRIVATE executorch::runtime)
endforeach()

add_library(swiglu_static STATIC swiglu.cpp)
target_link_libraries(swiglu_static PRIVATE executorch::runtime)
add_library(app OBJECT app.cpp)
target_link_libraries(app PUBLIC executorch::runtime)

# begin: plain
add_executable(app_static)
target_link_libraries(app_static PRIVATE app swiglu_static)

add_executable(app_shared)
target_link_libraries(app_shared PRIVATE app -Wl,--as-needed swiglu)
# end: plain

# begin: kept
add_executable(app_static_kept)
target_link_libraries(app_static_kept PRIVATE app
  "$<LINK_LIBRARY:WHOLE_ARCHIVE,swiglu_static>")

add_executable(app_shared_kept)
target_link_libraries(app_shared_kept PRIVATE app -Wl,--as-needed
  -Wl,--push-state,--no-as-needed swiglu -Wl,--pop-state)
# end: kept

include(sizes.cmake)

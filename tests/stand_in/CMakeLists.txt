# Stands in for ExecuTorch's source tree: the wheel's libraries, with the options, the target
# names and the traps of a build from source. WHEEL is the wheel's folder.
cmake_minimum_required(VERSION 3.28)
project(executorch CXX)

if(EXECUTORCH_BUILD_EXTENSION_MODULE)
  foreach(needed IN ITEMS DATA_LOADER FLAT_TENSOR NAMED_DATA_MAP)
    if(NOT EXECUTORCH_BUILD_EXTENSION_${needed})
      message(FATAL_ERROR "EXECUTORCH_BUILD_EXTENSION_MODULE needs _${needed}")
    endif()
  endforeach()
endif()
if(EXECUTORCH_OPTIMIZE_SIZE)
  string(APPEND CMAKE_CXX_FLAGS " -fno-exceptions -fno-rtti")
endif()

set(WHEEL "$ENV{WHEEL}" CACHE PATH "")
set(STAND_IN "${PROJECT_SOURCE_DIR}")
include(targets.cmake)

get_cmake_property(names VARIABLES)
list(FILTER names INCLUDE REGEX "^(EXECUTORCH_|MAX_KERNEL_NUM|STAND_IN|WHEEL)")
foreach(name IN LISTS names)
  string(APPEND config "set(${name} [[${${name}}]])\n")
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/executorch-config.cmake"
  "${config}set(imported IMPORTED)\ninclude([[${STAND_IN}/targets.cmake]])\n")
install(FILES "${PROJECT_BINARY_DIR}/executorch-config.cmake" DESTINATION lib/cmake/ExecuTorch)

if(EXECUTORCH_BUILD_ANDROID_JNI)
  file(CONFIGURE OUTPUT jni.cpp CONTENT "")
  add_library(executorch_jni SHARED "${PROJECT_BINARY_DIR}/jni.cpp")
  target_link_libraries(executorch_jni executorch)
endif()

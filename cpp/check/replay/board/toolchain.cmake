# Cross-compiles for a Cortex-M4 with no operating system.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_SYSTEM_PROCESSOR cortex-m4)
set(CMAKE_CXX_FLAGS
  "-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -fno-exceptions -fno-rtti")
set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG")  # As such devices are built.
# Debian's newlib defines PRId64 only after this header.
string(APPEND CMAKE_CXX_FLAGS " -include sys/types.h")
# There is no program without a board's start-up code.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)

# One application, with more and more of the options that make it small.

function(small_app name)
  add_executable(small_${name} EXCLUDE_FROM_ALL
    app.cpp swiglu.cpp normalize.cpp median_filter.cpp)
  target_link_libraries(small_${name} PRIVATE executorch::runtime)
  target_compile_options(small_${name} PRIVATE ${compiling})
  target_link_options(small_${name} PRIVATE ${linking})
endfunction()

# begin: options
set(compiling -O2)
small_app(plain)

list(APPEND compiling -DET_LOG_ENABLED=0)
small_app(quiet)

list(APPEND compiling -fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables)
small_app(no_exceptions)

# Each function gets a section, and the linker drops those that nothing refers to.
list(APPEND compiling -ffunction-sections -fdata-sections)
set(linking LINKER:--gc-sections)
small_app(collected)

list(APPEND compiling -Os)
small_app(smallest)
# end: options

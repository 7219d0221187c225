# Adds opsmith_coverage to a generated project: its PyTorch library once more, with
# cores that count their branches. The binding is not compiled again.
include_guard(GLOBAL)

function(opsmith_add_coverage)
  set(core ${OPSMITH_PACKAGE}_core)
  set(binding ${OPSMITH_PACKAGE}_torch)
  if(NOT TARGET ${core} OR NOT TARGET ${binding})
    return()
  endif()
  add_library(opsmith_coverage SHARED EXCLUDE_FROM_ALL
    $<TARGET_PROPERTY:${core},SOURCES> $<TARGET_OBJECTS:${binding}>
    "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/hooks.cpp")
  foreach(property IN ITEMS INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET opsmith_coverage
      PROPERTY ${property} "$<TARGET_PROPERTY:${core},${property}>")
  endforeach()
  # Branches are counted before they are optimized. The real build gives the warnings.
  target_compile_options(opsmith_coverage PRIVATE --coverage -Og -w)
  set_source_files_properties("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/hooks.cpp"
    PROPERTIES COMPILE_OPTIONS "-fno-profile-arcs;-fno-test-coverage")

  get_target_property(libraries ${binding} LINK_LIBRARIES)
  target_link_libraries(opsmith_coverage PRIVATE ${libraries})
  set(wrapped torch_library_impl torch_parallel_for aoti_torch_delete_library_object
    aoti_torch_library_def aoti_torch_library_init_def
    aoti_torch_library_init_fragment aoti_torch_library_init_impl)
  list(TRANSFORM wrapped PREPEND "LINKER:--wrap=")
  target_link_options(opsmith_coverage PRIVATE --coverage ${wrapped})
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL opsmith_add_coverage)

# Each target exists only if its option is on.
function(stand_in name library)
  add_library(${name} INTERFACE ${imported})
  target_link_libraries(${name} INTERFACE
    "-Wl,--push-state,--no-as-needed,${WHEEL}/lib/lib${library}.so,--pop-state"
    "-Wl,-rpath,${WHEEL}/lib")
  target_include_directories(${name} INTERFACE "${STAND_IN}/include"
    "${WHEEL}/include" "${WHEEL}/include/executorch/runtime/core/portable_type/c10")
  target_compile_definitions(${name} INTERFACE
    C10_USING_CUSTOM_GENERATED_MACROS ET_EVENT_TRACER_ENABLED)
endfunction()

function(stand_in_if option name library)
  if(EXECUTORCH_BUILD_${option})
    stand_in(${name} ${library})
  endif()
endfunction()

stand_in(executorch executorch)
stand_in(extension_threadpool executorch_threadpool)
target_compile_definitions(extension_threadpool INTERFACE ET_USE_THREADPOOL)
stand_in(portable_ops_lib executorch_kernels_optimized)
stand_in_if(EXTENSION_MODULE extension_module_static executorch)
stand_in_if(EXTENSION_TENSOR extension_tensor executorch)
stand_in_if(KERNELS_OPTIMIZED optimized_native_cpu_ops_lib executorch_kernels_optimized)
stand_in_if(KERNELS_QUANTIZED quantized_ops_lib executorch_kernels_quantized)
stand_in_if(XNNPACK xnnpack_backend executorch_backend_xnnpack)
stand_in_if(EXTENSION_LLM_RUNNER extension_llm_runner executorch)

if(EXECUTORCH_SELECT_OPS_LIST)
  if(NOT MAX_KERNEL_NUM)
    set(MAX_KERNEL_NUM 0)
  endif()
  stand_in(executorch_selected_kernels executorch_kernels_optimized)
  target_sources(executorch_selected_kernels INTERFACE "${STAND_IN}/selecting.cpp")
  target_compile_definitions(executorch_selected_kernels INTERFACE
    "SELECTED=\",${EXECUTORCH_SELECT_OPS_LIST},\"" "ROOM=${MAX_KERNEL_NUM}")
  target_link_options(executorch_selected_kernels INTERFACE LINKER:--wrap=main)
endif()

stand_in(executorch_kernels executorch_kernels_optimized)
if(EXECUTORCH_BUILD_KERNELS_LLM)
  target_link_libraries(executorch_kernels INTERFACE custom_ops_aot_lib)  # It is not built.
endif()

# Gives an ExecuTorch that was built from source the target names of its Python wheel.
include_guard(GLOBAL)

# Defines executorch::`name`. Of each "a|b", it links the first that the runtime has.
function(executorch_alias name)
  if(TARGET executorch::${name})
    return()
  endif()
  add_library(executorch::${name} INTERFACE IMPORTED GLOBAL)
  foreach(choices IN LISTS ARGN)
    string(REPLACE "|" ";" choices "${choices}")
    foreach(target IN LISTS choices)
      if(TARGET ${target})
        target_link_libraries(executorch::${name} INTERFACE ${target})
        # Upstream's headers warn under -Wextra.
        set_target_properties(${target} PROPERTIES SYSTEM ON)
        break()
      endif()
    endforeach()
  endforeach()
endfunction()

# Upstream's targets bring the linker options that keep their own registrations.
# executorch_kernels is of no use: it can name a library that was not built.
function(executorch_aliases)
  executorch_alias(runtime executorch "extension_module_static|extension_module"
    extension_data_loader extension_tensor extension_threadpool)
  target_compile_features(executorch::runtime INTERFACE cxx_std_17)
  executorch_alias(kernels_optimized
    "executorch_selected_kernels|optimized_native_cpu_ops_lib|portable_ops_lib")
  executorch_alias(kernels_quantized quantized_ops_lib)
  executorch_alias(backend_xnnpack xnnpack_backend)
  if(TARGET extension_llm_runner)
    executorch_alias(llm_runner extension_llm_runner)
  endif()
endfunction()

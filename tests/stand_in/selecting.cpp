// Makes the wheel's registry that of a selective build, before main().
#include <dlfcn.h>
#include <executorch/runtime/kernel/operator_registry.h>

#include <cstdlib>
#include <cstring>
#include <string>

extern "C" int __real_main(int count, char** words);

extern "C" int __wrap_main(int count, char** words) {
  size_t registered = 0, upstreams_room = 0;
  for (const auto& kernel : executorch::runtime::get_registered_kernels()) {
    Dl_info place;
    dladdr(reinterpret_cast<void*>(kernel.op_), &place);
    const bool is_built_in = std::strstr(place.dli_fname, "kernels_optimized");
    if (is_built_in &&
        !std::strstr(SELECTED, ("," + std::string(kernel.name_) + ",").c_str())) {
      const_cast<executorch::runtime::Kernel&>(kernel).name_ = "not selected";
      continue;
    }
    ++registered;
    upstreams_room += is_built_in || std::strstr(place.dli_fname, "libexecutorch.so");
  }
  if (registered > (ROOM ? ROOM : upstreams_room)) std::abort();
  return __real_main(count, words);
}

// Part of a second build of a project's PyTorch library, whose cores count their
// branches. The linker sends that binding's calls of PyTorch here. So it registers
// nothing as it loads, and stands in for the real kernel only when it is asked to.
#include <stdint.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

namespace {

using Boxed = void (*)(void* stack, uint64_t arguments, uint64_t results);
using Range = void (*)(int64_t begin, int64_t end, void* context);

struct Kernel {
  const char *space, *key, *name;
  Boxed function;
  uint64_t version;
};

constexpr int kMostKernels = 1024;
Kernel kernels[kMostKernels], next;
int count;
void* standing_in;

}  // namespace

extern "C" {

void __gcov_dump();
void __gcov_reset();
int32_t torch_get_num_threads(uint32_t*);
int32_t __real_aoti_torch_library_init_impl(const char*, const char*, const char*,
                                            uint32_t, void**);
int32_t __real_torch_library_impl(void*, const char*, Boxed, uint64_t);
int32_t __real_aoti_torch_delete_library_object(void*);

int32_t __wrap_aoti_torch_library_init_def() {
  return 0;
}

int32_t __wrap_aoti_torch_library_init_fragment() {
  return 0;
}

int32_t __wrap_aoti_torch_library_def() {
  return 0;
}

int32_t __wrap_aoti_torch_delete_library_object() {
  return 0;
}

int32_t __wrap_aoti_torch_library_init_impl(const char* space, const char* key) {
  next.space = space;
  next.key = key;
  return 0;
}

int32_t __wrap_torch_library_impl(void*, const char* name, Boxed function,
                                  uint64_t version) {
  if (count < kMostKernels) {
    kernels[count++] = {next.space, next.key, name, function, version};
  }
  return 0;
}

// PyTorch's own ranges, but in turn, so that threads lose no counts.
int32_t __wrap_torch_parallel_for(int64_t begin, int64_t end, int64_t grain,
                                  Range range, void* context) {
  uint32_t threads = 1;
  torch_get_num_threads(&threads);
  const int64_t items = end - begin;
  int64_t ranges = grain > 0 ? (items + grain - 1) / grain : items;
  ranges = ranges < threads ? ranges : threads;
  for (int64_t first = begin; first < end; first += (items + ranges - 1) / ranges) {
    const int64_t last = first + (items + ranges - 1) / ranges;
    range(first, last < end ? last : end, context);
  }
  return 0;
}

EXPORTED int opsmith_coverage_kernels() {
  return count;
}

// Returns whether it has that kernel.
EXPORTED bool opsmith_coverage_begin(const char* space, const char* name) {
  for (int index = 0; index < count; ++index) {
    const Kernel& kernel = kernels[index];
    if (strcmp(kernel.space, space) || strcmp(kernel.name, name)) continue;
    __real_aoti_torch_library_init_impl(space, kernel.key, __FILE__, 0, &standing_in);
    __real_torch_library_impl(standing_in, name, kernel.function, kernel.version);
    return true;
  }
  return false;
}

// The dispatcher goes back to the kernel that it had before.
EXPORTED void opsmith_coverage_end() {
  if (standing_in) __real_aoti_torch_delete_library_object(standing_in);
  standing_in = nullptr;
}

// It clears the counters. Only then can they be written again.
EXPORTED void opsmith_coverage_dump() {
  __gcov_dump();
  __gcov_reset();
}

}  // extern "C"

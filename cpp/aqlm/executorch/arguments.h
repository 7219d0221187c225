// What the bindings of the decoder's operators share.
#pragma once

#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include "core/call.h"
#include "support/executorch.h"

namespace aqlm::decoder {

using support::failed;
using support::resize;
using support::ScalarType;
using support::Shape;
using support::Status;
using support::Tensor;
using Context = support::KernelRuntimeContext;

// The least work, in multiplications or so, that is worth waking a thread for.
inline constexpr int64_t kGrain = 16384;
inline constexpr int64_t kAny = -1;

inline Status check(const char* name, const Tensor& tensor, Shape wanted,
                    ScalarType dtype = ScalarType::Float) {
  const Status status = support::check_dense(name, tensor, dtype);
  if (!status.ok()) return status;
  const Shape shape = Shape::from(tensor.sizes());
  for (int dim = 0; dim < std::min(wanted.rank, shape.rank); ++dim) {
    if (wanted[dim] == kAny && shape[dim] > 0) wanted[dim] = shape[dim];
  }
  if (shape == wanted) return Status::success();
  return Status::invalid("%s must have shape %s, got %s", name, wanted.text().c_str(),
                         shape.text().c_str());
}

template <typename Element = float>
Element* take(Context& context, int64_t count) {
  const size_t bytes = count * sizeof(Element);
  const auto memory = context.allocate_temp(bytes, kLineBytes);
  ET_KERNEL_CHECK_MSG(context, memory.ok(), MemoryAllocationFailed, nullptr,
                      "the temp allocator cannot supply %zu bytes", bytes);
  return static_cast<Element*>(*memory);
}

template <typename Work>
void share(Context& context, int64_t count, int64_t grain, const Work& work) {
  if (!executorch::extension::parallel_for(0, count, grain, work)) {
    context.fail(executorch::runtime::Error::Internal);
  }
}

}  // namespace aqlm::decoder

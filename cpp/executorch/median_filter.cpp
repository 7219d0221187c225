#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include <algorithm>

#include "checks.h"

namespace lessons {
namespace {

using Sizes = executorch::aten::ArrayRef<executorch::aten::SizesType>;

// begin: row
void filter_row(const float* row, int64_t count, int64_t window, float* scratch,
                float* out) {
  for (int64_t i = 0; i < count; ++i) {
    // nth_element reorders what it is given, so it works on a copy.
    std::copy_n(row + i, window, scratch);
    std::nth_element(scratch, scratch + window / 2, scratch + window);
    out[i] = scratch[window / 2];
  }
}
// end: row

// begin: fill
Tensor& fill(KernelRuntimeContext& context, const Tensor& x, int64_t window,
             Tensor& out) {
  using executorch::extension::get_thread_count;
  using executorch::extension::parallel_for;

  const int64_t rows = x.size(0);
  const int64_t count = x.size(1) - window + 1;
  const int64_t workers = get_thread_count();
  const auto scratch = context.allocate_temp(workers * window * sizeof(float));
  ET_KERNEL_CHECK(context, scratch.ok(), MemoryAllocationFailed, out);

  const auto work = [&](int64_t first, int64_t end) {
    float* own_scratch = static_cast<float*>(scratch.get()) + first * window;
    for (int64_t row = rows * first / workers; row < rows * end / workers; ++row) {
      filter_row(x.const_data_ptr<float>() + row * x.size(1), count, window,
                 own_scratch, out.mutable_data_ptr<float>() + row * count);
    }
  };
  ET_KERNEL_CHECK(context, parallel_for(0, workers, 1, work), Internal, out);
  return out;
}
// end: fill

// begin: kernel
// median_filter.out(Tensor x, int window, *, Tensor(a!) out) -> Tensor(a!)
Tensor& median_filter_out(KernelRuntimeContext& context, const Tensor& x,
                          int64_t window, Tensor& out) {
  ET_KERNEL_CHECK_MSG(context, is_dense_float(x) && x.dim() == 2, InvalidArgument, out,
                      "x must be a contiguous float32 matrix, got %s of rank %zd",
                      executorch::runtime::toString(x.scalar_type()), x.dim());
  ET_KERNEL_CHECK_MSG(
      context, window > 0 && window % 2 == 1 && window <= x.size(1), InvalidArgument,
      out, "window must be odd and at most %zd, got %" PRId64, x.size(1), window);

  const executorch::aten::SizesType sizes[] = {
      x.sizes()[0], x.sizes()[1] - static_cast<int32_t>(window) + 1};
  ET_KERNEL_CHECK(context, resize_tensor(out, Sizes(sizes, 2)) == Error::Ok,
                  InvalidArgument, out);
  return fill(context, x, window, out);
}

EXECUTORCH_LIBRARY(lessons, "median_filter.out", median_filter_out);
// end: kernel

// begin: unresized
Tensor& unresized_out(KernelRuntimeContext& context, const Tensor& x, int64_t window,
                      Tensor& out) {
  return fill(context, x, window, out);
}

EXECUTORCH_LIBRARY(lessons, "unresized.out", unresized_out);
// end: unresized

}  // namespace
}  // namespace lessons

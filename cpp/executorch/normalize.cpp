#include <cmath>

#include "checks.h"

namespace lessons {
namespace {

// begin: kernel
// normalize.out(Tensor x, float eps, *, Tensor(a!) out) -> Tensor(a!)
Tensor& normalize_out(KernelRuntimeContext& context, const Tensor& x, double eps,
                      Tensor& out) {
  ET_KERNEL_CHECK(context, is_dense_float(x) && x.dim() > 0, InvalidArgument, out);
  ET_KERNEL_CHECK(context, resize_tensor(out, x.sizes()) == Error::Ok, InvalidArgument,
                  out);

  const ssize_t width = x.size(x.dim() - 1);
  const float* from = x.const_data_ptr<float>();
  float* to = out.mutable_data_ptr<float>();
  for (const float* end = from + x.numel(); from < end; from += width, to += width) {
    double squares = 0;
    for (ssize_t i = 0; i < width; ++i) squares += from[i] * from[i];
    const auto scale = static_cast<float>(1 / std::sqrt(squares / width + eps));
    for (ssize_t i = 0; i < width; ++i) to[i] = from[i] * scale;
  }
  return out;
}

EXECUTORCH_LIBRARY(lessons, "normalize.out", normalize_out);
// end: kernel

}  // namespace
}  // namespace lessons

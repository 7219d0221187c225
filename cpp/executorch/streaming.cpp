#include <algorithm>

#include "checks.h"

namespace lessons {
namespace {

using executorch::runtime::EValue;
using executorch::runtime::Kernel;
using executorch::runtime::Span;

// begin: outputs
// extremes.out(Tensor x, *, Tensor(a!) low, Tensor(b!) high) -> (Tensor(a!),
// Tensor(b!))
void extremes_boxed(KernelRuntimeContext& context, Span<EValue*> stack) {
  // The schema's three arguments, then one entry for what the operator returns.
  ET_KERNEL_CHECK(context, stack.size() == 4, InvalidProgram, );
  const Tensor& x = stack[0]->toTensor();
  Tensor& low = stack[1]->toTensor();
  Tensor& high = stack[2]->toTensor();
  ET_KERNEL_CHECK(context, is_dense_float(x) && x.numel() > 0, InvalidArgument, );

  const float* values = x.const_data_ptr<float>();
  const auto [least, most] = std::minmax_element(values, values + x.numel());
  *low.mutable_data_ptr<float>() = *least;
  *high.mutable_data_ptr<float>() = *most;
}

const auto extremes_registered = executorch::runtime::register_kernel(
    Kernel("lessons::extremes.out", extremes_boxed));
// end: outputs

// begin: state
// smooth.out(Tensor x, Tensor(a!) level, float rate, *, Tensor(b!) out) -> Tensor(b!)
Tensor& smooth_out(KernelRuntimeContext& context, const Tensor& x, Tensor& level,
                   double rate, Tensor& out) {
  ET_KERNEL_CHECK(context, is_dense_float(x) && is_dense_float(level), InvalidArgument,
                  out);
  ET_KERNEL_CHECK(context, level.numel() == 1, InvalidArgument, out);
  ET_KERNEL_CHECK(context, resize_tensor(out, x.sizes()) == Error::Ok, InvalidArgument,
                  out);

  float& current = *level.mutable_data_ptr<float>();
  for (ssize_t i = 0; i < x.numel(); ++i) {
    current += static_cast<float>(rate) * (x.const_data_ptr<float>()[i] - current);
    out.mutable_data_ptr<float>()[i] = current;
  }
  return out;
}

EXECUTORCH_LIBRARY(lessons, "smooth.out", smooth_out);
// end: state

}  // namespace
}  // namespace lessons

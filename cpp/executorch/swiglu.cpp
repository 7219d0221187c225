#include <cmath>

#include "checks.h"

namespace lessons {
namespace {

// begin: kernel
// swiglu.out(Tensor gate, Tensor up, *, Tensor(a!) out) -> Tensor(a!)
Tensor& swiglu_out(KernelRuntimeContext& context, const Tensor& gate, const Tensor& up,
                   Tensor& out) {
  ET_KERNEL_CHECK(context, is_dense_float(gate) && is_dense_float(up), InvalidArgument,
                  out);
  ET_KERNEL_CHECK(context, gate.sizes() == up.sizes(), InvalidArgument, out);
  ET_KERNEL_CHECK(context, resize_tensor(out, gate.sizes()) == Error::Ok,
                  InvalidArgument, out);

  const float* gates = gate.const_data_ptr<float>();
  const float* ups = up.const_data_ptr<float>();
  float* outs = out.mutable_data_ptr<float>();
  for (ssize_t i = 0; i < out.numel(); ++i) {
    outs[i] = gates[i] / (1.0f + std::exp(-gates[i])) * ups[i];
  }
  return out;
}

EXECUTORCH_LIBRARY(lessons, "swiglu.out", swiglu_out);
// end: kernel

}  // namespace
}  // namespace lessons

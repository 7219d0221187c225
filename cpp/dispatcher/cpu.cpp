// The CPU kernels of the namespace `demo`.
// begin: kernel
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace {

at::Tensor squared_norm_cpu(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(y.sizes() == x.sizes(), "y must have the shape of x, ", x.sizes(),
              ", got ", y.sizes());
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat,
              "x and y must be float32, got ", x.scalar_type(), " and ",
              y.scalar_type());

  // The dispatcher hands over tensors as they are, with any strides.
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_y = y.contiguous();
  at::Tensor out = at::empty(x.sizes(), x.options());

  const float* xs = dense_x.const_data_ptr<float>();
  const float* ys = dense_y.const_data_ptr<float>();
  float* outs = out.mutable_data_ptr<float>();
  for (int64_t i = 0; i < out.numel(); ++i) {
    outs[i] = xs[i] * xs[i] + ys[i] * ys[i];
  }
  return out;
}

}  // namespace
// end: kernel

// begin: register
TORCH_LIBRARY_IMPL(demo, CPU, m) {
  m.impl("squared_norm", &squared_norm_cpu);
}
// end: register

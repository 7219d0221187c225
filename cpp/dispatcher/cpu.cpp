// The CPU kernels of the namespace `demo`.
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace {

// begin: kernel
at::Tensor squared_norm_cpu(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(y.sizes() == x.sizes(), "y must have the shape of x, ", x.sizes(),
              ", got ", y.sizes());
  TORCH_CHECK(y.dtype() == x.dtype(), "y must have the dtype of x, ", x.dtype(),
              ", got ", y.dtype());

  // The dispatcher hands over tensors as they are, with any strides.
  const at::Tensor dense_x = x.contiguous();
  const at::Tensor dense_y = y.contiguous();
  at::Tensor out = at::empty(x.sizes(), x.options());

  // Compiles the body for float and for double, and rejects other dtypes.
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "squared_norm", [&] {
    const scalar_t* xs = dense_x.const_data_ptr<scalar_t>();
    const scalar_t* ys = dense_y.const_data_ptr<scalar_t>();
    scalar_t* outs = out.mutable_data_ptr<scalar_t>();
    for (int64_t i = 0; i < out.numel(); ++i) {
      outs[i] = xs[i] * xs[i] + ys[i] * ys[i];
    }
  });
  return out;
}
// end: kernel

// begin: mutating
void add_square_cpu(at::Tensor& total, const at::Tensor& x) {
  TORCH_CHECK(x.sizes() == total.sizes(), "x must have the shape of total, ",
              total.sizes(), ", got ", x.sizes());
  total.add_(x.square());
}
// end: mutating

}  // namespace

// begin: register
TORCH_LIBRARY_IMPL(demo, CPU, m) {
  m.impl("squared_norm", &squared_norm_cpu);
  m.impl("add_square_", &add_square_cpu);
}
// end: register

// The little arithmetic that the toy device does by itself, in float32.
#include <ATen/core/Tensor.h>
#include <ATen/ops/broadcast_tensors.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/result_type.h>
#include <torch/library.h>

#include <algorithm>

namespace {

// begin: arithmetic
template <typename Function>
at::Tensor elementwise(const at::Tensor& x, const at::Tensor& y, Function function) {
  const at::ScalarType dtype = at::result_type(x, y);
  TORCH_CHECK(dtype == at::kFloat, "the toy device computes in float32, got ", dtype);
  // A Python number arrives as a tensor on the CPU.
  const auto options = at::device(at::kPrivateUse1).dtype(dtype);
  const auto both = at::broadcast_tensors({x.to(options), y.to(options)});
  const at::Tensor dense_x = both[0].contiguous(), dense_y = both[1].contiguous();
  at::Tensor out = at::empty(dense_x.sizes(), options);

  const float* xs = dense_x.const_data_ptr<float>();
  const float* ys = dense_y.const_data_ptr<float>();
  std::transform(xs, xs + out.numel(), ys, out.mutable_data_ptr<float>(), function);
  return out;
}

at::Tensor add(const at::Tensor& x, const at::Tensor& y, const at::Scalar& alpha) {
  const float scale = alpha.toFloat();
  return elementwise(x, y, [scale](float a, float b) { return a + scale * b; });
}

at::Tensor mul(const at::Tensor& x, const at::Tensor& y) {
  return elementwise(x, y, [](float a, float b) { return a * b; });
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("add.Tensor", &add);
  m.impl("mul.Tensor", &mul);
}
// end: arithmetic

// begin: custom
at::Tensor squared_norm_toy(const at::Tensor& x, const at::Tensor& y) {
  TORCH_CHECK(y.sizes() == x.sizes(), "y must have the shape of x, ", x.sizes(),
              ", got ", y.sizes());
  return elementwise(x, y, [](float a, float b) { return a * a + b * b; });
}

TORCH_LIBRARY_IMPL(demo, PrivateUse1, m) {
  m.impl("squared_norm", &squared_norm_toy);
}
// end: custom

}  // namespace

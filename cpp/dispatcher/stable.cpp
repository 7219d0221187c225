// demo::squared_norm and demo::length once more, through the stable ABI.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <array>

namespace {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

// begin: kernel
Tensor squared_norm_cpu(Tensor x, Tensor y) {
  STD_TORCH_CHECK(y.sizes().equals(x.sizes()), "y must have the shape of x");
  STD_TORCH_CHECK(
      x.scalar_type() == ScalarType::Float && y.scalar_type() == ScalarType::Float,
      "x and y must be float32");
  x = torch::stable::contiguous(x);
  y = torch::stable::contiguous(y);
  Tensor out = torch::stable::new_empty(x, x.sizes());

  const float* xs = x.const_data_ptr<float>();
  const float* ys = y.const_data_ptr<float>();
  float* outs = out.mutable_data_ptr<float>();
  for (int64_t i = 0, count = out.numel(); i < count; ++i) {
    outs[i] = xs[i] * xs[i] + ys[i] * ys[i];
  }
  return out;
}
// end: kernel

// begin: call
// Arguments go in on a stack, and the results replace them.
template <typename... Tensors>
Tensor call(const char* name, const Tensors&... arguments) {
  std::array stack{torch::stable::detail::from(arguments)...};
  TORCH_ERROR_CODE_CHECK(
      torch_call_dispatcher(name, /*overload=*/"", stack.data(), TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

Tensor length(Tensor x, Tensor y) {
  return call("aten::sqrt", call("demo_stable::squared_norm", x, y));
}
// end: call

}  // namespace

// begin: register
STABLE_TORCH_LIBRARY(demo_stable, m) {
  m.def("squared_norm(Tensor x, Tensor y) -> Tensor");
  m.def("length(Tensor x, Tensor y) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(demo_stable, CPU, m) {
  m.impl("squared_norm", TORCH_BOX(&squared_norm_cpu));
}

STABLE_TORCH_LIBRARY_IMPL(demo_stable, CompositeImplicitAutograd, m) {
  m.impl("length", TORCH_BOX(&length));
}
// end: register

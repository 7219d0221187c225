// The operators that create, view and copy tensors on the toy device.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/view_native.h>
#include <torch/library.h>

namespace {

using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> dtype,
                 optional<at::Layout>, optional<at::Device>, optional<bool>,
                 optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kPrivateUse1), kKeys,
                                   c10::dtype_or_default(dtype), format);
}

// begin: memory
at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         optional<at::ScalarType> dtype, optional<at::Layout>,
                         optional<at::Device>, optional<bool> /*pin_memory*/) {
  return at::detail::empty_strided_generic(sizes, strides,
                                           c10::GetAllocator(at::kPrivateUse1), kKeys,
                                           c10::dtype_or_default(dtype));
}

// Real hardware would start a transfer. Our memory only has to be relabelled.
at::Tensor on_host(const at::Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  return at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                       tensor.options().device(at::kCPU));
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool /*async*/) {
  on_host(to).copy_(on_host(from));
  return to;
}
// end: memory

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

// begin: register
TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", &empty);
  m.impl("empty_strided", &empty_strided);
  m.impl("_copy_from", &copy_from);
  m.impl("_copy_from_and_resize", &copy_from_and_resize);
  // Views touch no data, so PyTorch's own functions serve any device.
  m.impl("as_strided", &at::native::as_strided_tensorimpl);
  m.impl("view", &at::native::view);
  m.impl("_reshape_alias", &at::native::_reshape_alias);
  // This one serves only because our memory is the host's.
  m.impl("resize_", &at::native::resize_);
}
// end: register

}  // namespace

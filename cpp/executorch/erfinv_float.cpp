#include "checks.h"
#include "erfinv.h"

namespace lessons {
namespace {

using executorch::runtime::EValue;
using executorch::runtime::Kernel;
using executorch::runtime::KernelKey;
using executorch::runtime::Span;

// begin: kernel
// The key vouches for the dtype and the layout, so nothing here checks them.
void erfinv_float_matrix(KernelRuntimeContext& context, Span<EValue*> stack) {
  const Tensor& self = stack[0]->toTensor();
  Tensor& out = stack[1]->toTensor();
  ET_KERNEL_CHECK(context, resize_tensor(out, self.sizes()) == Error::Ok,
                  InvalidArgument, );
  for (ssize_t i = 0; i < self.numel(); ++i) {
    out.mutable_data_ptr<float>()[i] = inverse_erf(self.const_data_ptr<float>()[i], 0);
  }
}

// "dtype;dim order" for self, for out, and for the returned tensor. Float is dtype 6.
const auto registered = executorch::runtime::register_kernel(
    Kernel("aten::erfinv.out", KernelKey("v1/6;0,1|6;0,1|6;0,1"), erfinv_float_matrix));
// end: kernel

}  // namespace
}  // namespace lessons

#include "erfinv.h"

#include "checks.h"

namespace lessons {
namespace {

// begin: kernel
// aten::erfinv.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)
Tensor& erfinv_out(KernelRuntimeContext& context, const Tensor& self, Tensor& out) {
  using namespace executorch::runtime;
  ET_KERNEL_CHECK(context, tensors_have_same_dtype(self, out), InvalidArgument, out);
  ET_KERNEL_CHECK(context, tensors_have_same_dim_order(self, out), InvalidArgument,
                  out);
  ET_KERNEL_CHECK(context, resize_tensor(out, self.sizes()) == Error::Ok,
                  InvalidArgument, out);

  // Compiles the body once for float and once for double, and refuses other dtypes.
  ET_SWITCH_FLOAT_TYPES(self.scalar_type(), context, "erfinv.out", Real, [&] {
    for (ssize_t i = 0; i < self.numel(); ++i) {
      const double y = self.const_data_ptr<Real>()[i];
      out.mutable_data_ptr<Real>()[i] = static_cast<Real>(inverse_erf(y, 3));
    }
  });
  return out;
}

EXECUTORCH_LIBRARY(aten, "erfinv.out", erfinv_out);
// end: kernel

}  // namespace
}  // namespace lessons

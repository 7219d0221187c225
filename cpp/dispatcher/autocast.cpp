// Makes demo::squared_norm run in float32 under autocast.
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/library.h>

#include "call.h"

namespace {

// begin: autocast
// By convention autocast leaves integers and float64 alone.
at::Tensor widen(const at::Tensor& tensor) {
  return at::isReducedFloatingType(tensor.scalar_type()) ? tensor.to(at::kFloat)
                                                         : tensor;
}

at::Tensor squared_norm_autocast(const at::Tensor& x, const at::Tensor& y) {
  c10::impl::ExcludeDispatchKeyGuard guard(c10::DispatchKey::AutocastCPU);
  return demo::squared_norm(widen(x), widen(y));
}

TORCH_LIBRARY_IMPL(demo, AutocastCPU, m) {
  m.impl("squared_norm", &squared_norm_autocast);
}
// end: autocast

}  // namespace

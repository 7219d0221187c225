// An operator made of other operators.
#include <torch/library.h>

#include "call.h"

namespace {

// begin: composite
at::Tensor length(const at::Tensor& x, const at::Tensor& y) {
  return demo::squared_norm(x, y).sqrt();
}

TORCH_LIBRARY_IMPL(demo, CompositeImplicitAutograd, m) {
  m.impl("length", &length);
}
// end: composite

}  // namespace

// A mistake: an autograd kernel without its guard. Calling it overflows the stack.
#include <ATen/core/grad_mode.h>
#include <torch/library.h>

#include "call.h"

namespace {

// begin: unguarded
at::Tensor squared_norm_autograd(const at::Tensor& x, const at::Tensor& y) {
  at::NoGradGuard no_grad;  // Function::apply does this too, before it calls forward.
  return demo::squared_norm(x, y);
}

TORCH_LIBRARY_IMPL(demo, Autograd, m) {
  m.impl("squared_norm", &squared_norm_autograd);
}
// end: unguarded

}  // namespace

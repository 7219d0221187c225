// The derivative of demo::squared_norm, for every backend.
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "call.h"

namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// begin: function
struct SquaredNorm : torch::autograd::Function<SquaredNorm> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& x,
                            const at::Tensor& y) {
    context->save_for_backward({x, y});
    at::AutoDispatchBelowADInplaceOrView guard;
    return demo::squared_norm(x, y);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor twice = grads[0].add(grads[0]);
    return {twice.mul(saved[0]), twice.mul(saved[1])};
  }
};

at::Tensor squared_norm_autograd(const at::Tensor& x, const at::Tensor& y) {
  return SquaredNorm::apply(x, y);
}

TORCH_LIBRARY_IMPL(demo, Autograd, m) {
  m.impl("squared_norm", &squared_norm_autograd);
}
// end: function

}  // namespace

// Registers my_ops::scaled_add with PyTorch, through the stable ABI.
#include "support/torch.h"

#include "core/kernel.h"

namespace my_ops {
namespace {

using support::Tensor;

// begin: kernel
Tensor scaled_add_cpu(Tensor x, Tensor y, double alpha) {
  x = support::dense("x", x);
  y = support::dense("y", y);

  support::Shape out_shape;
  const support::Status status =
      core::plan(support::input(x), support::input(y), alpha, out_shape);
  STD_TORCH_CHECK(status.ok(), status.message());

  Tensor out = support::allocate(out_shape);
  core::compute(support::input(x), support::input(y), alpha, support::output(out));
  return out;
}
// end: kernel

}  // namespace

// begin: register
STABLE_TORCH_LIBRARY_FRAGMENT(my_ops, m) {
  m.def("scaled_add(Tensor x, Tensor y, float alpha) -> Tensor");
  // The out variant. Lowering needs its schema; only ExecuTorch needs its kernel.
  m.def(
      "scaled_add.out(Tensor x, Tensor y, float alpha, *, Tensor(a!) out) -> "
      "Tensor(a!)");
}

STABLE_TORCH_LIBRARY_IMPL(my_ops, CPU, m) {
  m.impl("scaled_add", TORCH_BOX(&scaled_add_cpu));
}
// end: register

}  // namespace my_ops

// Registers the out variant of my_ops::scaled_add with ExecuTorch.
#include "support/executorch.h"

#include "core/kernel.h"

namespace my_ops {
namespace {

using support::ArrayRef;
using support::failed;
using support::KernelRuntimeContext;
using support::Tensor;

// begin: kernel
// After the context, the parameters are those of scaled_add.out, in order.
Tensor& scaled_add_out(KernelRuntimeContext& context, const Tensor& x, const Tensor& y,
                       double alpha, Tensor& out) {
  if (failed(context, support::check_dense("x", x))) return out;
  if (failed(context, support::check_dense("y", y))) return out;

  support::Shape out_shape;
  const support::Status status =
      core::plan(support::input(x), support::input(y), alpha, out_shape);
  if (failed(context, status)) return out;

  if (failed(context, support::resize("out", out, out_shape))) return out;
  core::compute(support::input(x), support::input(y), alpha, support::output(out));
  return out;
}

EXECUTORCH_LIBRARY(my_ops, "scaled_add.out", scaled_add_out);
// end: kernel

}  // namespace
}  // namespace my_ops

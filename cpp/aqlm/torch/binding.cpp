// Registers opsmith::aqlm_linear with PyTorch, through the stable ABI.
#include <string>

#include "core/linear.h"
#include "support/torch.h"

namespace aqlm {
namespace {

using support::input;
using support::ScalarType;
using support::Tensor;

Tensor linear_cpu(Tensor x, Tensor codes, Tensor codebooks, Tensor scales,
                  std::optional<Tensor> bias, int64_t in_features, int64_t format,
                  std::string precision) {
  const bool wide = codes.scalar_type() == ScalarType::Short;
  x = support::dense("x", x);
  codes = support::dense("codes", codes, wide ? ScalarType::Short : ScalarType::Byte);
  codebooks = support::dense("codebooks", codebooks);
  scales = support::dense("scales", scales);
  bias = support::dense("bias", bias);
  const Arguments arguments{
      input(x),    input<void>(codes), wide ? 2 : 1, input(codebooks), input(scales),
      input(bias), in_features,        format,       precision};

  // begin: threads
  Plan plan;
  const support::Status status =
      make_plan(arguments, torch::stable::get_num_threads(), plan);
  STD_TORCH_CHECK(status.ok(), status.message());

  const Tensor out = support::allocate(plan.out_shape);
  const Tensor scratch = support::allocate({1, {plan.scratch_floats()}});
  float* out_data = support::output(out).data;
  float* scratch_data = support::output(scratch).data;
  torch::stable::parallel_for(0, plan.workers, 1, [&](int64_t first, int64_t end) {
    run_workers(plan, first, end, scratch_data, out_data);
  });
  // end: threads
  return out;
}

}  // namespace

// begin: schema
STABLE_TORCH_LIBRARY_FRAGMENT(opsmith, m) {
  m.def(
      "aqlm_linear(Tensor x, Tensor codes, Tensor codebooks, Tensor scales, "
      "Tensor? bias, int in_features, int format, str precision) -> Tensor");
  m.def(
      "aqlm_linear.out(Tensor x, Tensor codes, Tensor codebooks, Tensor scales, "
      "Tensor? bias, int in_features, int format, str precision, *, Tensor(a!) out) "
      "-> Tensor(a!)");
}
// end: schema

STABLE_TORCH_LIBRARY_IMPL(opsmith, CPU, m) {
  m.impl("aqlm_linear", TORCH_BOX(&linear_cpu));
}

}  // namespace aqlm

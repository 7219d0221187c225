// Registers opsmith::aqlm_linear with PyTorch, through the stable ABI.
#include <memory>
#include <string>

#include "core/linear.h"
#include "support/torch.h"

namespace aqlm {
namespace {

using support::input;
using support::ScalarType;
using support::Tensor;

// On a busy machine a call waits milliseconds for a thread that is not running, so work
// of less than about 0.2 ms keeps to the caller's.
constexpr double kLeastCyclesPerWorker = 600'000;

// Checks an argument, and replaces it with a dense copy if it needs one.
FloatTensor floats(const char* name, Tensor& tensor) {
  const ScalarType dtype = tensor.scalar_type();
  const FloatType type = float_type(dtype);
  STD_TORCH_CHECK(type != FloatType::Float32 || dtype == ScalarType::Float, name,
                  " must have dtype Float, Half or BFloat16, got ",
                  torch::headeronly::toString(dtype));
  tensor = support::dense(name, tensor, dtype);
  return {tensor.const_data_ptr(), support::Shape::from(tensor.sizes()), type};
}

Tensor multiply(Tensor& x, Tensor& codes, Tensor& codebooks, Tensor& scales,
                std::optional<Tensor> bias, int64_t in_features, int64_t format,
                std::string_view precision, bool transposed) {
  const bool wide = codes.scalar_type() == ScalarType::Short;
  codes = support::dense("codes", codes, wide ? ScalarType::Short : ScalarType::Byte);
  const Arguments arguments{floats("x", x),
                            input<void>(codes),
                            wide ? 2 : 1,
                            floats("codebooks", codebooks),
                            floats("scales", scales),
                            bias ? std::optional(floats("bias", *bias)) : std::nullopt,
                            in_features,
                            format,
                            precision,
                            transposed,
                            instruction_set_from_environment(),
                            /*allow_halves=*/true,
                            kLeastCyclesPerWorker};

  // begin: threads
  Plan plan;
  const support::Status status =
      make_plan(arguments, torch::stable::get_num_threads(), plan);
  STD_TORCH_CHECK(status.ok(), status.message());

  const Tensor out = support::allocate(plan.out_shape, x.scalar_type());
  const std::unique_ptr<float[]> scratch(new float[plan.scratch_floats()]);
  run(plan, scratch.get(), out.mutable_data_ptr(), [](int64_t count, const auto& work) {
    torch::stable::parallel_for(0, count, 1, work);
  });
  // end: threads
  return out;
}

Tensor linear_cpu(Tensor x, Tensor codes, Tensor codebooks, Tensor scales,
                  std::optional<Tensor> bias, int64_t in_features, int64_t format,
                  std::string precision) {
  return multiply(x, codes, codebooks, scales, std::move(bias), in_features, format,
                  precision, false);
}

Tensor transposed_cpu(Tensor x, Tensor codes, Tensor codebooks, Tensor scales,
                      int64_t in_features, int64_t format) {
  return multiply(x, codes, codebooks, scales, std::nullopt, in_features, format,
                  "exact", true);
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
  m.def(
      "aqlm_linear_transposed(Tensor x, Tensor codes, Tensor codebooks, Tensor scales, "
      "int in_features, int format) -> Tensor");
}
// end: schema

STABLE_TORCH_LIBRARY_IMPL(opsmith, CPU, m) {
  m.impl("aqlm_linear", TORCH_BOX(&linear_cpu));
  m.impl("aqlm_linear_transposed", TORCH_BOX(&transposed_cpu));
}

}  // namespace aqlm

// Registers the out variant of opsmith::aqlm_linear with ExecuTorch.
#include <executorch/runtime/kernel/thread_parallel_interface.h>

#include "core/linear.h"
#include "support/executorch.h"

namespace aqlm {
namespace {

using executorch::runtime::Error;
using support::check_dense;
using support::failed;
using support::input;
using support::ScalarType;
using support::Tensor;

support::Status check_floats(const char* name, const Tensor& tensor) {
  const ScalarType dtype = tensor.scalar_type();
  if (float_type(dtype) == FloatType::Float32 && dtype != ScalarType::Float) {
    return support::Status::invalid(
        "%s must have dtype Float, Half or BFloat16, got %s", name,
        executorch::runtime::toString(dtype));
  }
  return check_dense(name, tensor, dtype);
}

FloatTensor floats(const Tensor& tensor) {
  return {tensor.const_data_ptr(), support::Shape::from(tensor.sizes()),
          float_type(tensor.scalar_type())};
}

Tensor& linear_out(support::KernelRuntimeContext& context, const Tensor& x,
                   const Tensor& codes, const Tensor& codebooks, const Tensor& scales,
                   const std::optional<Tensor>& bias, int64_t in_features,
                   int64_t format, std::string_view precision, Tensor& out) {
  const bool wide = codes.scalar_type() == ScalarType::Short;
  const ScalarType code_type = wide ? ScalarType::Short : ScalarType::Byte;
  if (failed(context, check_floats("x", x)) ||
      failed(context, check_dense("codes", codes, code_type)) ||
      failed(context, check_floats("codebooks", codebooks)) ||
      failed(context, check_floats("scales", scales)) ||
      (bias && failed(context, check_floats("bias", *bias)))) {
    return out;
  }
  const Arguments arguments{floats(x),
                            input<void>(codes),
                            wide ? 2 : 1,
                            floats(codebooks),
                            floats(scales),
                            bias ? std::optional(floats(*bias)) : std::nullopt,
                            in_features,
                            format,
                            precision,
                            /*transposed=*/false,
                            instruction_set_from_environment(),
                            /*allow_halves=*/true};

  // begin: threads
  Plan plan;
  const int64_t threads = support::thread_count();
  if (failed(context, make_plan(arguments, threads, plan)) ||
      failed(context, support::resize("out", out, plan.out_shape, x.scalar_type()))) {
    return out;
  }

  // The runtime takes this memory back when the kernel returns.
  const size_t bytes = plan.scratch_floats() * sizeof(float);
  const auto scratch = context.allocate_temp(bytes, alignof(float));
  ET_KERNEL_CHECK_MSG(context, scratch.ok(), MemoryAllocationFailed, out,
                      "the temp allocator cannot supply %zu bytes", bytes);
  run(plan, static_cast<float*>(*scratch), out.mutable_data_ptr(),
      [&](int64_t count, const auto& work) {
        if (!executorch::extension::parallel_for(0, count, 1, work)) {
          context.fail(Error::Internal);
        }
      });
  // end: threads
  return out;
}

EXECUTORCH_LIBRARY(opsmith, "aqlm_linear.out", linear_out);

}  // namespace
}  // namespace aqlm

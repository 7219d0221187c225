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

constexpr size_t kCacheLine = 64;

Tensor& linear_out(support::KernelRuntimeContext& context, const Tensor& x,
                   const Tensor& codes, const Tensor& codebooks, const Tensor& scales,
                   const std::optional<Tensor>& bias, int64_t in_features,
                   int64_t format, std::string_view precision, Tensor& out) {
  const bool wide = codes.scalar_type() == ScalarType::Short;
  const ScalarType code_type = wide ? ScalarType::Short : ScalarType::Byte;
  if (failed(context, check_dense("x", x)) ||
      failed(context, check_dense("codes", codes, code_type)) ||
      failed(context, check_dense("codebooks", codebooks)) ||
      failed(context, check_dense("scales", scales)) ||
      failed(context, check_dense("bias", bias))) {
    return out;
  }
  const Arguments arguments{
      input(x),    input<void>(codes), wide ? 2 : 1, input(codebooks), input(scales),
      input(bias), in_features,        format,       precision};

  // begin: threads
  Plan plan;
  const int64_t threads = executorch::extension::get_thread_count();
  if (failed(context, make_plan(arguments, threads, plan))) return out;
  if (failed(context, support::resize("out", out, plan.out_shape))) return out;

  float* scratch = nullptr;
  if (const size_t bytes = plan.scratch_floats() * sizeof(float); bytes > 0) {
    // The runtime takes this memory back when the kernel returns.
    const auto memory = context.allocate_temp(bytes, kCacheLine);
    ET_KERNEL_CHECK_MSG(context, memory.ok(), MemoryAllocationFailed, out,
                        "the temp allocator cannot supply %zu bytes", bytes);
    scratch = static_cast<float*>(memory.get());
  }
  const auto work = [&](int64_t first, int64_t end) {
    run_workers(plan, first, end, scratch, out.mutable_data_ptr<float>());
  };
  if (!executorch::extension::parallel_for(0, plan.workers, 1, work)) {
    context.fail(Error::Internal);
  }
  // end: threads
  return out;
}

EXECUTORCH_LIBRARY(opsmith, "aqlm_linear.out", linear_out);

}  // namespace
}  // namespace aqlm

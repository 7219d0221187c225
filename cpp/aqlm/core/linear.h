// x @ W.T + bias for a matrix W in AQLM form. Nothing here includes a framework,
// allocates, throws or starts a thread: a binding supplies scratch and workers.
#pragma once

#include <optional>
#include <string_view>

#include "core/narrow.h"
#include "support/status.h"
#include "support/view.h"

namespace aqlm {

// A dense tensor of float32, float16 or bfloat16.
struct FloatTensor : Floats {
  FloatTensor() = default;
  FloatTensor(const void* data, const support::Shape& shape,
              FloatType type = FloatType::Float32)
      : Floats{data, type}, shape(shape) {}
  FloatTensor(const support::Input& input) : FloatTensor(input.data, input.shape) {}

  support::Shape shape;
};

// Both frameworks give their dtypes these names. A binding refuses the other dtypes.
template <typename Dtype>
FloatType float_type(Dtype dtype) {
  if (dtype == Dtype::Half) return FloatType::Float16;
  return dtype == Dtype::BFloat16 ? FloatType::BFloat16 : FloatType::Float32;
}

// The one that $OPSMITH_AQLM_INSTRUCTION_SET names, or nothing.
std::string_view instruction_set_from_environment();

struct Arguments {
  FloatTensor x;
  support::View<const void> codes;
  int64_t bytes_per_code;
  FloatTensor codebooks;
  FloatTensor scales;
  std::optional<FloatTensor> bias;
  int64_t in_features;  // The padded codes do not tell.
  int64_t format;
  std::string_view precision;
  // Computes x @ W, which is the gradient of the input, and takes no bias.
  bool transposed = false;
  // "avx512", "avx2", "i8mm", "dotprod", "neon" or "portable". Empty means the best
  // that this CPU has.
  std::string_view instruction_set = {};
  // Lets workers divide the columns too.
  bool allow_halves = false;
  // Below this many cycles of work, waking another thread costs more than it saves.
  double least_cycles_per_worker = 12'000;
};

struct Plan {
  Call call;
  const Kernel* kernel;
  support::Shape out_shape;
  int64_t workers;
  int64_t floats_per_worker;
  int64_t middle = 0;  // If not 0, the input group at which the call is cut in halves.

  // What the workers divide: the call's parts, or the first half's and then the
  // second's, or what Kernel::reads_narrow_codes says.
  int64_t parts() const {
    if (kernel->reads_narrow_codes) return call.slices ? call.slices : call.tokens;
    return (middle ? 2 : 1) * call.parts();
  }
  int64_t floats_per_half() const { return middle ? call.parts() * kBlockRows : 0; }
  int64_t shared_floats() const {
    return kernel->shared_floats ? kernel->shared_floats(call) : 2 * floats_per_half();
  }
  int64_t scratch_floats() const {
    return shared_floats() + workers * floats_per_worker;
  }
  // Sets the number of workers, to at most `count`, and their scratch.
  void share_among(int64_t count);
};

// Checks that the arguments agree with one another, chooses a kernel, and divides the
// work among at most `threads` workers.
support::Status make_plan(const Arguments& arguments, int64_t threads, Plan& plan);

// The steps of run().
void run_workers(const Plan& plan, Range workers, float* scratch, void* out);
bool finish_workers(const Plan& plan, float* scratch, void* out);
void redo_workers(const Plan& plan, Range workers, float* scratch, void* out);

// `parallel_for(count, work)` calls work(first, end) on ranges that cover [0, count),
// at once or not, and waits for them. The result has the same bits however many workers
// there are. `out` has the element type of x.
template <typename ParallelFor>
void run(const Plan& plan, float* scratch, void* out, const ParallelFor& parallel_for) {
  const auto round = [&](auto step) {
    parallel_for(plan.workers, [&](int64_t first, int64_t end) {
      step(plan, {first, end}, scratch, out);
    });
  };
  round(run_workers);
  if (finish_workers(plan, scratch, out)) round(redo_workers);
}

}  // namespace aqlm

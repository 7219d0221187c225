// Lets compiled MLIR call the AQLM core, for codes of up to eight bits.
#include <atomic>
#include <memory>
#include <new>

#include "core/linear.h"
#include "memref.h"

namespace {

using support::report;
using support::Status;

using Floats = support::MemRef<const float>;
using Bytes = support::MemRef<const uint8_t>;
using Result = support::MemRef<float>;

std::atomic<int64_t> calls{0};

}  // namespace

// begin: shim
extern "C" const char* _mlir_ciface_aqlm_linear(Floats* x, Bytes* codes,
                                                Floats* codebooks, Floats* scales,
                                                Floats* bias, int64_t in_features,
                                                int64_t format, const char* precision,
                                                Result* out) {
  const aqlm::Arguments arguments{x->view(),
                                  {codes->view().data, codes->view().shape},
                                  /*bytes_per_code=*/1,
                                  codebooks->view(),
                                  scales->view(),
                                  optional_view(*bias),
                                  in_features,
                                  format,
                                  precision,
                                  /*transposed=*/false,
                                  aqlm::instruction_set_from_environment(),
                                  /*allow_halves=*/true};
  aqlm::Plan plan;
  const Status status = aqlm::make_plan(arguments, /*threads=*/1, plan);
  if (!status.ok()) return report(status);
  if (out->view().shape != plan.out_shape) return "out has the wrong shape";

  std::unique_ptr<float[]> scratch(new (std::nothrow) float[plan.scratch_floats()]);
  if (!scratch) return "there is no memory for scratch";
  aqlm::run(plan, scratch.get(), out->view().data,
            [](int64_t count, const auto& work) { work(0, count); });
  ++calls;
  return nullptr;
}

extern "C" int64_t aqlm_linear_calls() {
  return calls;
}
// end: shim

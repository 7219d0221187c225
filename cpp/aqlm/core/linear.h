// x @ W.T + bias for a matrix W in AQLM form. Nothing here includes a framework,
// allocates, throws or starts a thread: a binding supplies scratch and workers.
#pragma once

#include <optional>
#include <string_view>

#include "core/layer.h"
#include "support/status.h"
#include "support/view.h"

namespace aqlm {

struct Arguments {
  support::Input x;
  support::View<const void> codes;
  int64_t bytes_per_code;
  support::Input codebooks;
  support::Input scales;
  std::optional<support::Input> bias;
  int64_t in_features;  // The padded codes do not tell.
  int64_t format;
  std::string_view precision;
};

struct Plan {
  Layer layer;
  const float* x;
  int64_t tokens;
  support::Shape out_shape;
  int64_t workers;
  int64_t floats_per_worker;

  int64_t scratch_floats() const { return workers * floats_per_worker; }
};

// Checks that the arguments agree with one another, and divides the work among at
// most `threads` workers.
support::Status make_plan(const Arguments& arguments, int64_t threads, Plan& plan);

// Does the work of workers [first, end). Calls for disjoint ranges may run at once,
// and the result has the same bits however many workers there are.
void run_workers(const Plan& plan, int64_t first, int64_t end, float* scratch,
                 float* out);

}  // namespace aqlm

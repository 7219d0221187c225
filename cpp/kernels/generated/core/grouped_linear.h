// The core of opsmith_ready::grouped_linear. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::grouped_linear {

using namespace support;

// T follows weights: float, BFloat16, Half.

// Checks the arguments and works out the shape of the result.
template <typename T>
Status plan(Input rows, View<const T> weights, View<const int32_t> ends, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
// parallel(count, grain, [&](int64_t begin, int64_t end) {...}) shares a loop out.
template <typename T>
void compute(Input rows, View<const T> weights, View<const int32_t> ends, Output out,
             const Parallel& parallel);

}  // namespace ready_ops::core::grouped_linear

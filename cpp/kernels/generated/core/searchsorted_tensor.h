// The core of aten::searchsorted.Tensor. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/any.h"
#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::searchsorted_tensor {

using namespace support;

// T follows out_int32: int32_t, int64_t.

// Checks the arguments and works out the shape of the result.
template <typename T>
Status plan(View<const Any> sorted_sequence, View<const Any> self, bool out_int32,
            bool right, std::optional<std::string_view> side,
            std::optional<View<const int64_t>> sorter, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
// parallel(count, grain, [&](int64_t begin, int64_t end) {...}) shares a loop out.
template <typename T>
void compute(View<const Any> sorted_sequence, View<const Any> self, bool out_int32,
             bool right, std::optional<std::string_view> side,
             std::optional<View<const int64_t>> sorter, View<T> out,
             const Parallel& parallel);

}  // namespace ready_ops::core::searchsorted_tensor

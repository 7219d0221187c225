// The core of aten::scatter_reduce.two. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/any.h"
#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::scatter_reduce_two {

using namespace support;

// T follows self: float, Half, BFloat16, double, int64_t, int32_t, int16_t, int8_t,
// uint8_t, bool.

// Checks the arguments and works out the shape of the result.
// It reserves the arrays that compute() will take: scratch.reserve<float>(count).
template <typename T>
Status plan(View<const T> self, int64_t dim, View<const Any> index, View<const T> src,
            std::string_view reduce, bool include_self, Shape& out, Scratch& scratch);

// Fills the result. Called only after plan() has accepted the arguments.
template <typename T>
void compute(View<const T> self, int64_t dim, View<const Any> index, View<const T> src,
             std::string_view reduce, bool include_self, View<T> out, Scratch scratch);

}  // namespace ready_ops::core::scatter_reduce_two

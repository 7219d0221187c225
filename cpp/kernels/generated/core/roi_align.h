// The core of torchvision::roi_align. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::roi_align {

using namespace support;

// T follows input: float, Half, double.

// Checks the arguments and works out the shape of the result.
// It reserves the arrays that compute() will take: scratch.reserve<float>(count).
template <typename T>
Status plan(View<const T> input, View<const T> rois, double spatial_scale,
            int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
            bool aligned, Shape& out, Scratch& scratch, const Parallel& parallel);

// Fills the result. Called only after plan() has accepted the arguments.
// parallel(count, grain, [&](int64_t begin, int64_t end) {...}) shares a loop out.
template <typename T>
void compute(View<const T> input, View<const T> rois, double spatial_scale,
             int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
             bool aligned, View<T> out, Scratch scratch, const Parallel& parallel);

}  // namespace ready_ops::core::roi_align

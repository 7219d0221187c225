// The kernels that linear.cpp chooses between.
#pragma once

#include "core/layer.h"

namespace aqlm {

// Any scheme: multiplies each code's codebook entry by the input.
void direct_kernel(const Layer& layer, const Share& share);

// Codes of up to 8 bits, one output a row: looks the products up in tables.
void lookup_kernel(const Layer& layer, const Share& share, float* scratch);
int64_t lookup_scratch_floats(const Layer& layer);

}  // namespace aqlm

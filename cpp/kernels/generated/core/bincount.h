// The core of opsmith_ready::bincount. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::bincount {

using namespace support;

// Checks the arguments and works out the shape of the result.
// For out, that is the largest shape that it can have.
Status plan(View<const int64_t> values, int64_t least, int64_t most, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
// It lowers out.shape to what it has filled, as in out.shape[0] = count.
void compute(View<const int64_t> values, int64_t least, int64_t most,
             View<int64_t>& out);

}  // namespace ready_ops::core::bincount

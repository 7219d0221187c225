// The core of opsmith_ready::cholesky. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::cholesky {

using namespace support;

// T follows matrices: float, double.

// Checks the arguments and works out the shape of the result.
template <typename T>
Status plan(View<const T> matrices, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
template <typename T>
void compute(View<const T> matrices, View<T> out);

}  // namespace ready_ops::core::cholesky

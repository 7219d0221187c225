// The core of opsmith_ready::cumprod. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::cumprod {

using namespace support;

// Checks the arguments and works out the shape of the result.
Status plan(Input lines, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
void compute(Input lines, Output out);

}  // namespace ready_ops::core::cumprod

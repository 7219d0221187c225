// The core of my_ops::scaled_add. It includes no framework header, allocates nothing
// and throws nothing, so the same code serves PyTorch and ExecuTorch.
#pragma once

#include "support/status.h"
#include "support/view.h"

namespace my_ops::core {

using support::Input;
using support::List;
using support::Output;
using support::Shape;
using support::Status;
using support::View;

// Checks the arguments and works out the shape of the result.
Status plan(Input x, Input y, double alpha, Shape& out);

// Fills the result. Called only after plan() has accepted the arguments.
void compute(Input x, Input y, double alpha, Output out);

}  // namespace my_ops::core

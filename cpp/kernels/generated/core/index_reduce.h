// The core of opsmith_ready::index_reduce. It includes no framework header, allocates
// nothing and throws nothing, so the same code serves PyTorch and ExecuTorch. Generated
// by `opsmith sync` from opsmith.toml.
#pragma once

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::index_reduce {

using namespace support;

// Checks the arguments and works out the shape of the result.
// It reserves the arrays that compute() will take: scratch.reserve<float>(count).
Status plan(Input rows, View<const int64_t> index, Input source,
            std::string_view reduce, bool include_self, Shape& out, Scratch& scratch);

// Fills the result. Called only after plan() has accepted the arguments.
void compute(Input rows, View<const int64_t> index, Input source,
             std::string_view reduce, bool include_self, Output out, Scratch scratch);

}  // namespace ready_ops::core::index_reduce

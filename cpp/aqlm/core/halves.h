// A call cut into two, each with half of the columns.
//
// Workers that divide only the rows each fill every table, which for one token through
// a small layer is most of the work. Given halves, two workers fill different tables.
#pragma once

#include "core/call.h"

namespace aqlm {

// The input group at which the second half starts, or 0 if the call is better whole.
int64_t middle_group(const Call& call, const Kernel& kernel);

// Half 0 or 1 of the call. Their results add up to the whole call's.
Call half_of(const Call& call, int64_t middle, int64_t half);

}  // namespace aqlm

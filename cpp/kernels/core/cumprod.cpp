#include "core/cumprod.h"

#include "core/dimension.h"

namespace ready_ops::core::cumprod {

Status plan(Input lines, Shape& out) {
  out = lines.shape;
  return Status::success();
}

void compute(Input lines, Output out) {
  const int64_t length = Lines(lines.shape, -1).length, count = lines.numel();
  for (int64_t start = 0; start < count; start += length) {
    double product = 1;  // As in PyTorch.
    for (int64_t i = start; i < start + length; ++i) {
      out.data[i] = product *= lines.data[i];
    }
  }
}

}  // namespace ready_ops::core::cumprod

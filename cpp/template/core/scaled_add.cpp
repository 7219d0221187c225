#include "core/scaled_add.h"

namespace my_ops::core::scaled_add {

// begin: kernel
// EDIT: refuse what compute() cannot handle, and size its result.
Status plan(Input x, Input y, double /*alpha*/, Shape& out) {
  if (y.shape != x.shape) {
    return Status::invalid("y must have the shape of x, %s, got %s",
                           x.shape.text().c_str(), y.shape.text().c_str());
  }
  out = x.shape;
  return Status::success();
}

// EDIT: replace the placeholder with your kernel.
void compute(Input x, Input y, double alpha, Output out) {
  const int64_t count = out.numel();
  for (int64_t i = 0; i < count; ++i) {
    out.data[i] = x.data[i] + static_cast<float>(alpha) * y.data[i];
  }
}
// end: kernel

}  // namespace my_ops::core::scaled_add

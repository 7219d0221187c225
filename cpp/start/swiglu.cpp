#include "core/scaled_add.h"

#include <cmath>

namespace my_ops::core::scaled_add {

// EDIT: refuse what compute() cannot handle, and size its result.
Status plan(Input x, Input y, double /*alpha*/, Shape& out) {
  if (y.shape != x.shape) {
    return Status::invalid("y must have the shape of x, %s, got %s",
                           x.shape.text().c_str(), y.shape.text().c_str());
  }
  out = x.shape;
  return Status::success();
}

void compute(Input x, Input y, double alpha, Output out) {
  const int64_t count = out.numel();
  const float sharpness = static_cast<float>(alpha);
  for (int64_t i = 0; i < count; ++i) {
    const float gate = x.data[i] / (1.0f + std::exp(-sharpness * x.data[i]));
    out.data[i] = gate * y.data[i];
  }
}

}  // namespace my_ops::core::scaled_add

// A core/kernel.cpp for the template: the gate of a Llama-style feed-forward block.
#include <cmath>

#include "core/kernel.h"

namespace my_ops::core {

Status plan(Input x, Input y, double /*alpha*/, Shape& out) {
  if (y.shape != x.shape) {
    return Status::invalid("y must have the shape of x, %s, got %s",
                           x.shape.text().c_str(), y.shape.text().c_str());
  }
  out = x.shape;
  return Status::success();
}

// begin: compute
void compute(Input x, Input y, double alpha, Output out) {
  const float sharpness = static_cast<float>(alpha);
  for (int64_t i = 0; i < out.numel(); ++i) {
    const float gate = x.data[i] / (1.0f + std::exp(-sharpness * x.data[i]));
    out.data[i] = gate * y.data[i];
  }
}
// end: compute

}  // namespace my_ops::core

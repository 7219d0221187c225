// A right kernel to make mistakes in: leaky_relu(x + y, slope), a vector at a time.
#include "core/leaky.h"

#include <cstring>

namespace lab_ops::core::leaky {
namespace {

constexpr int64_t kLanes = 4;
using Vector = float __attribute__((vector_size(16)));

Vector load(const float* from) {
  Vector lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

}  // namespace

Status plan(Input x, Input y, double /*slope*/, Shape& out) {
  if (y.shape != x.shape) return Status::invalid("x and y must have one shape");
  out = x.shape;
  return Status::success();
}

void compute(Input x, Input y, double slope, Output out) {
  const int64_t count = out.numel();
  const int64_t whole = count / kLanes * kLanes;
  const float factor = slope;
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vector sum = load(x.data + i) + load(y.data + i);
    const Vector result = sum > 0 ? sum : sum * factor;
    std::memcpy(out.data + i, &result, sizeof result);
  }
  for (int64_t i = whole; i < count; ++i) {
    const float sum = x.data[i] + y.data[i];
    out.data[i] = sum > 0 ? sum : sum * factor;
  }
}

}  // namespace lab_ops::core::leaky

#include <cmath>

#include "core/rms_norm.h"

namespace norm_ops::core::rms_norm {

Status plan(Input x, std::optional<Input> weight, double /*eps*/, Shape& out) {
  if (x.shape.rank == 0) return Status::invalid("x must have a dimension");
  const Shape row{1, {x.shape[-1]}};
  if (weight && weight->shape != row) {
    return Status::invalid("weight must have shape %s, got %s", row.text().c_str(),
                           weight->shape.text().c_str());
  }
  out = x.shape;
  return Status::success();
}

void compute(Input x, std::optional<Input> weight, double eps, Output out) {
  const int64_t width = x.shape[-1];
  for (int64_t start = 0; start < x.numel(); start += width) {
    const float* row = x.data + start;
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += row[i] * row[i];
    const auto scale = static_cast<float>(1 / std::sqrt(squares / width + eps));
    for (int64_t i = 0; i < width; ++i) {
      out.data[start + i] = row[i] * scale * (weight ? weight->data[i] : 1.0f);
    }
  }
}

}  // namespace norm_ops::core::rms_norm

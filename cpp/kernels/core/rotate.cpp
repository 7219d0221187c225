#include "core/rotate.h"

#include "core/vectors.h"

namespace ready_ops::core::rotate {

Status plan(Input pairs, Input real, Input imag, Shape& out) {
  const Shape& turns = real.shape;
  bool fits = turns == imag.shape && turns.rank > 0 &&
              pairs.shape.rank == turns.rank + 1 && pairs.shape[-1] == 2 &&
              pairs.shape[-2] == turns[-1];
  for (int d = 0; fits && d < turns.rank; ++d) {
    fits = turns[d] == 1 || turns[d] == pairs.shape[d];
  }
  if (!fits) {
    return Status::invalid("real and imag must broadcast to pairs, %s, got %s and %s",
                           pairs.shape.text().c_str(), turns.text().c_str(),
                           imag.shape.text().c_str());
  }
  out = pairs.shape;
  return Status::success();
}

void compute(Input pairs, Input real, Input imag, Output out) {
  const Shape& turns = real.shape;
  const int64_t width = turns[-1], count = pairs.numel();
  int64_t at[kMaxRank] = {};
  with_vectors([&](auto) VECTOR_INLINE {
    for (int64_t start = 0; start < count; start += 2 * width) {
      int64_t line = 0;
      for (int d = 0; d < turns.rank - 1; ++d) {
        line = turns[d] == 1 ? line : line * turns[d] + at[d];
      }
      const float *const c = real.data + line * width, *const s =
                                                           imag.data + line * width;
      const float* const x = pairs.data + start;
      float* __restrict const y = out.data + start;
      for (int64_t i = 0; i < width; ++i) {
        const float a = x[2 * i], b = x[2 * i + 1], cosine = c[i], sine = s[i];
        y[2 * i] = a * cosine - b * sine, y[2 * i + 1] = a * sine + b * cosine;
      }
      for (int d = turns.rank - 2; d >= 0 && ++at[d] == pairs.shape[d]; --d) at[d] = 0;
    }
  });
}

}  // namespace ready_ops::core::rotate

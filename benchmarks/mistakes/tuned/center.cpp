// A right kernel to make mistakes in: each column less its mean, on several threads.
#include "core/center.h"

namespace lab_ops::core::center {

Status plan(Input x, Shape& out, Scratch& scratch, const Parallel& /*parallel*/) {
  if (x.shape.rank < 1) return Status::invalid("x must have a dimension");
  out = x.shape;
  scratch.reserve<double>(x.shape[-1]);
  return Status::success();
}

void compute(Input x, Output out, Scratch scratch, const Parallel& parallel) {
  const int64_t width = x.shape[-1];
  const int64_t rows = width ? x.numel() / width : 0;
  double* means = scratch.take<double>(width);
  parallel(width, 1, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin; column < end; ++column) {
      double sum = 0;
      for (int64_t row = 0; row < rows; ++row) sum += x.data[row * width + column];
      means[column] = sum / rows;
    }
  });
  parallel(rows * width, 4096, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) out.data[i] = x.data[i] - means[i % width];
  });
}

}  // namespace lab_ops::core::center

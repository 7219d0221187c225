// A right kernel to make mistakes in: rows of a table of bytes, times a scale.
#include "core/gather.h"

namespace lab_ops::core::gather {

Status plan(View<const int8_t> table, View<const int64_t> rows, double /*scale*/,
            Shape& out) {
  if (table.shape.rank != 2 || rows.shape.rank != 1) {
    return Status::invalid("table must be a matrix, and rows a vector");
  }
  for (int64_t i = 0; i < rows.numel(); ++i) {
    if (rows.data[i] < 0 || rows.data[i] >= table.shape[0]) {
      return Status::invalid("table has no row %" PRId64, rows.data[i]);
    }
  }
  out = Shape::of(rows.numel(), table.shape[1]);
  return Status::success();
}

void compute(View<const int8_t> table, View<const int64_t> rows, double scale,
             Output out) {
  const int64_t width = table.shape[1];
  for (int64_t i = 0; i < rows.numel(); ++i) {
    const int64_t first = rows.data[i] * width;
    for (int64_t column = 0; column < width; ++column) {
      const int8_t code = table.data[first + column];
      out.data[i * width + column] = code * static_cast<float>(scale);
    }
  }
}

}  // namespace lab_ops::core::gather

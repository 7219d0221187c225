#include "core/solve_triangular.h"

#include "core/matrices.h"

namespace ready_ops::core::solve_triangular {

inline Status check_pivots(View<const int32_t> pivots, Shape shape) {
  --shape.rank;
  if (pivots.shape != shape) {
    return Status::invalid("pivots must have shape %s, got %s", shape.text().c_str(),
                           pivots.shape.text().c_str());
  }
  for (int64_t i = 0, count = pivots.numel(); i < count; ++i) {
    if (pivots.data[i] < 1 || pivots.data[i] > shape[-1]) {
      return Status::invalid("pivots must be from 1 to %" PRId64 ", got %" PRId32,
                             shape[-1], pivots.data[i]);
    }
  }
  return Status::success();
}

template <typename T>
Status plan(View<const T> matrices, View<const T> sides,
            std::optional<View<const int32_t>> pivots, bool /*upper*/, bool /*unit*/,
            Shape& out) {
  const Status status = check_matrices(matrices.shape, true);
  if (!status.ok()) return status;
  out = matrices.shape;
  if (sides.shape.rank) out[-1] = sides.shape[-1];
  if (sides.shape != out) {
    return Status::invalid("sides must have shape %s, got %s", out.text().c_str(),
                           sides.shape.text().c_str());
  }
  return pivots ? check_pivots(*pivots, matrices.shape) : Status::success();
}

template <typename T>
void compute(View<const T> matrices, View<const T> sides,
             std::optional<View<const int32_t>> pivots, bool upper, bool unit,
             View<T> out) {
  const Matrices squares(matrices.shape), solutions(sides.shape);
  const int64_t n = squares.rows, width = solutions.columns;
  std::copy_n(sides.data, sides.numel(), out.data);
  for (int64_t which = 0; which < squares.count; ++which) {
    const T* const a = squares.of(matrices, which);
    T* const x = solutions.of(out, which);
    for (int64_t i = 0; pivots && i < n; ++i) {
      const int64_t other = pivots->data[which * n + i] - 1;
      if (other != i)
        std::swap_ranges(x + i * width, x + (i + 1) * width, x + other * width);
    }
    for (int64_t step = 0; step < n; ++step) {
      const int64_t i = upper ? n - 1 - step : step, first = upper ? i + 1 : 0;
      for (int64_t known = first; known < first + step; ++known) {
        subtract_multiple(x + i * width, a[i * n + known], x + known * width, width);
      }
      const T diagonal = unit ? 1 : a[i * n + i];
      for (int64_t j = 0; j < width; ++j) x[i * width + j] /= diagonal;
    }
  }
}

}  // namespace ready_ops::core::solve_triangular

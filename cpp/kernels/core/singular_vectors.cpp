#include "core/singular_vectors.h"

#include "core/matrices.h"

namespace ready_ops::core::singular_vectors {

// It converges quadratically, so about ten are enough.
constexpr int kMostSweeps = 40;

// One-sided Jacobi (Hestenes, 1958): rotate pairs of columns until all are orthogonal.
// Each has m elements of the matrix, and then n in which the rotations add up.
inline void orthogonalize(double* columns, int64_t m, int64_t n) {
  bool has_rotated = true;
  for (int sweep = 0; sweep < kMostSweeps && has_rotated; ++sweep) {
    has_rotated = false;
    for (int64_t p = 0; p < n; ++p) {
      for (int64_t q = p + 1; q < n; ++q) {
        double *const x = columns + p * (m + n), *const y = columns + q * (m + n);
        const double xx = dot(x, x, m), yy = dot(y, y, m), xy = dot(x, y, m);
        if (!(std::abs(xy) > 1e-15 * std::sqrt(xx) * std::sqrt(yy))) continue;
        const double zeta = (yy - xx) / (2 * xy);
        const double t =
            std::copysign(1 / (std::abs(zeta) + std::hypot(1, zeta)), zeta);
        const double c = 1 / std::sqrt(1 + t * t), s = c * t;
        for (int64_t i = 0; i < m + n; ++i) {
          const double first = x[i];
          x[i] = c * first - s * y[i], y[i] = s * first + c * y[i];
        }
        has_rotated = true;
      }
    }
  }
}

Status plan(View<const double> matrices, Shape& out, Scratch& scratch) {
  const Status status = check_matrices(matrices.shape, false);
  if (!status.ok()) return status;
  const Matrices all(matrices.shape);
  if (all.rows < all.columns) {
    return Status::invalid("matrices must be at least as tall as wide, got %s",
                           matrices.shape.text().c_str());
  }
  out = matrices.shape;
  out[-2] = all.columns;
  scratch.reserve<double>(all.columns * (all.rows + all.columns + 1));
  return Status::success();
}

void compute(View<const double> matrices, View<double> out, Scratch scratch) {
  const Matrices all(matrices.shape);
  const int64_t m = all.rows, n = all.columns;
  double* const columns = scratch.take<double>(n * (m + n + 1));
  double* const norms = columns + n * (m + n);
  for (int64_t which = 0; which < all.count; ++which) {
    const double* const a = all.of(matrices, which);
    double* const vectors = out.data + which * n * n;
    if (!std::isfinite(dot(a, a, m * n))) {
      std::fill_n(vectors, n * n, NAN);
      continue;
    }
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m + n; ++i) {
        columns[j * (m + n) + i] = i < m ? a[i * n + j] : i - m == j;
      }
    }
    orthogonalize(columns, m, n);
    for (int64_t j = 0; j < n; ++j) {
      norms[j] = dot(columns + j * (m + n), columns + j * (m + n), m);
    }
    for (int64_t j = 0; j < n; ++j) {
      double* const largest = std::max_element(norms, norms + n);
      const double* const vector = columns + (largest - norms) * (m + n) + m;
      const double sign = vector[0] < 0 ? -1 : 1;
      for (int64_t i = 0; i < n; ++i) vectors[i * n + j] = sign * vector[i];
      *largest = -1;
    }
  }
}

}  // namespace ready_ops::core::singular_vectors

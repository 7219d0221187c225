#include "core/qr.h"

#include "core/matrices.h"

namespace ready_ops::core::qr {

// Turns a column into (beta, v) and returns tau, with LAPACK's signs: the reflection is
// I - tau (1, v) (1, v)^T, and it takes the column to (beta, 0, ...).
inline double make_reflection(double* column, int64_t length) {
  const double alpha = *column, below = dot(column + 1, column + 1, length - 1);
  if (below == 0) return 0;
  const double beta = -std::copysign(std::sqrt(alpha * alpha + below), alpha);
  for (int64_t i = 1; i < length; ++i) column[i] /= alpha - beta;
  *column = beta;
  return (beta - alpha) / beta;
}

inline void reflect(double* column, const double* reflection, double tau,
                    int64_t length) {
  if (tau == 0) return;
  const double amount = tau * (*column + dot(column + 1, reflection + 1, length - 1));
  *column -= amount;
  subtract_multiple(column + 1, amount, reflection + 1, length - 1);
}

template <typename T>
Status plan(View<const T> matrices, bool complete, Shape& q, Shape& r,
            Scratch& scratch) {
  const Status status = check_matrices(matrices.shape, false);
  if (!status.ok()) return status;
  const Matrices all(matrices.shape);
  q = r = matrices.shape;
  q[-1] = r[-2] = complete ? all.rows : std::min(all.rows, all.columns);
  scratch.reserve<double>(all.rows * (all.columns + 2));
  return Status::success();
}

template <typename T>
void compute(View<const T> matrices, bool /*complete*/, View<T> q, View<T> r,
             Scratch scratch) {
  const Matrices all(matrices.shape), qs(q.shape), rs(r.shape);
  const int64_t m = all.rows, n = all.columns, steps = std::min(m, n);
  double* const columns = scratch.take<double>(m * (n + 2));
  double *const taus = columns + m * n, *const basis = taus + m;
  for (int64_t which = 0; which < all.count; ++which) {
    const T* const a = all.of(matrices, which);
    if (!std::all_of(a, a + m * n, [](T x) { return std::isfinite(x); })) {
      std::fill_n(qs.of(q, which), qs.rows * qs.columns, T(NAN));
      std::fill_n(rs.of(r, which), rs.rows * rs.columns, T(NAN));
      continue;
    }
    for (int64_t j = 0; j < n; ++j) {
      double* const column = columns + j * m;
      for (int64_t i = 0; i < m; ++i) column[i] = a[i * n + j];
      for (int64_t k = 0; k < std::min(j, steps); ++k) {
        reflect(column + k, columns + k * m + k, taus[k], m - k);
      }
      if (j < steps) taus[j] = make_reflection(column + j, m - j);
      for (int64_t i = 0; i < rs.rows; ++i) {
        rs.of(r, which)[i * n + j] = i <= j ? column[i] : 0;
      }
    }
    for (int64_t j = 0; j < qs.columns; ++j) {
      for (int64_t i = 0; i < m; ++i) basis[i] = i == j;
      for (int64_t k = std::min(j, steps - 1); k >= 0; --k) {
        reflect(basis + k, columns + k * m + k, taus[k], m - k);
      }
      for (int64_t i = 0; i < m; ++i) qs.of(q, which)[i * qs.columns + j] = basis[i];
    }
  }
}

}  // namespace ready_ops::core::qr

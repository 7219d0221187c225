#include "core/cholesky.h"

#include "core/matrices.h"

namespace ready_ops::core::cholesky {

// Returns whether the matrix is positive definite.
template <typename T>
bool factor(const T* a, T* lower, int64_t n) {
  for (int64_t i = 0; i < n; ++i) {
    T* const row = lower + i * n;
    for (int64_t j = 0; j < i; ++j) {
      row[j] = (a[i * n + j] - dot(row, lower + j * n, j)) / lower[j * n + j];
    }
    const double square = a[i * n + i] - dot(row, row, i);
    if (!(square > 0)) return false;
    row[i] = std::sqrt(square);
    std::fill(row + i + 1, row + n, T(0));
  }
  return true;
}

template <typename T>
Status plan(View<const T> matrices, Shape& out) {
  out = matrices.shape;
  return check_matrices(matrices.shape, true);
}

template <typename T>
void compute(View<const T> matrices, View<T> out) {
  const Matrices all(matrices.shape);
  for (int64_t which = 0; which < all.count; ++which) {
    if (!factor(all.of(matrices, which), all.of(out, which), all.rows)) {
      std::fill_n(all.of(out, which), all.rows * all.rows, T(NAN));
    }
  }
}

}  // namespace ready_ops::core::cholesky

#include "core/lu.h"

#include "core/matrices.h"

namespace ready_ops::core::lu {

template <typename T>
Status plan(View<const T> matrices, Shape& factors, Shape& pivots) {
  const Status status = check_matrices(matrices.shape, false);
  if (!status.ok()) return status;
  factors = pivots = matrices.shape;
  --pivots.rank;
  pivots[-1] = std::min(factors[-2], factors[-1]);
  return Status::success();
}

// Gaussian elimination with partial pivoting. Pivots count from 1, as LAPACK's do.
template <typename T>
void compute(View<const T> matrices, View<T> factors, View<int32_t> pivots) {
  const Matrices all(matrices.shape);
  const int64_t m = all.rows, n = all.columns, steps = std::min(m, n);
  std::copy_n(matrices.data, matrices.numel(), factors.data);
  for (int64_t which = 0; which < all.count; ++which) {
    T* const a = all.of(factors, which);
    for (int64_t k = 0; k < steps; ++k) {
      int64_t best = k;
      for (int64_t i = k + 1; i < m; ++i) {
        if (std::abs(a[i * n + k]) > std::abs(a[best * n + k])) best = i;
      }
      pivots.data[which * steps + k] = best + 1;
      if (best != k) std::swap_ranges(a + k * n, a + k * n + n, a + best * n);
      const T* const pivot = a + k * n + k;
      for (int64_t i = k + 1; i < m && *pivot != 0; ++i) {
        T* const row = a + i * n + k;
        *row /= *pivot;
        subtract_multiple(row + 1, *row, pivot + 1, n - k - 1);
      }
    }
  }
}

}  // namespace ready_ops::core::lu

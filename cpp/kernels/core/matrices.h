// A tensor as a batch of row-major matrices. The kernels are meant for small ones.
#pragma once

#include <cmath>

#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core {

struct Matrices {
  int64_t count = 1, rows, columns;

  explicit Matrices(const support::Shape& shape) : rows(shape[-2]), columns(shape[-1]) {
    for (int dim = 0; dim < shape.rank - 2; ++dim) count *= shape[dim];
  }

  template <typename T>
  T* of(support::View<T> tensor, int64_t which) const {
    return tensor.data + which * rows * columns;
  }
};

inline support::Status check_matrices(const support::Shape& shape, bool square) {
  if (shape.rank >= 2 && (!square || shape[-1] == shape[-2])) {
    return support::Status::success();
  }
  return support::Status::invalid("matrices must be %s, got %s",
                                  square ? "[..., N, N]" : "[..., M, N]",
                                  shape.text().c_str());
}

template <typename T>
void subtract_multiple(T* row, T factor, const T* other, int64_t count) {
  for (int64_t i = 0; i < count; ++i) row[i] -= factor * other[i];
}

template <typename T>
double dot(const T* a, const T* b, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

}  // namespace ready_ops::core

// A small dense matrix times a batch of tokens, which the kernels for prompts share.
#pragma once

#include "core/call.h"

namespace aqlm {

// Element (row, k) is data[row * row_stride + k * depth_stride].
struct Matrix {
  const float* data;
  int64_t rows;
  int64_t depth;
  int64_t row_stride;
  int64_t depth_stride;
};

template <typename Simd, bool kAdd, int kRows>
void multiply_rows(const Matrix& matrix, int64_t row, const float* batch, float* out) {
  using Vector = typename Simd::Vector;
  Vector low[kRows] = {}, high[kRows] = {};
  const float* weights = &matrix.data[row * matrix.row_stride];
  const int64_t row_stride = matrix.row_stride, depth_stride = matrix.depth_stride;
#pragma GCC unroll 2
  for (int64_t k = 0; k < matrix.depth; ++k) {
    const Vector first = Simd::load(&batch[k * kBatch]);
    const Vector second = Simd::load(&batch[k * kBatch + kLanes]);
    for (int r = 0; r < kRows; ++r) {
      const Vector weight = Simd::splat(weights[r * row_stride + k * depth_stride]);
      low[r] = Simd::multiply_add(weight, first, low[r]);
      high[r] = Simd::multiply_add(weight, second, high[r]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    float* sums = &out[(row + r) * kBatch];
    Simd::store(sums, kAdd ? Simd::load(sums) + low[r] : low[r]);
    Simd::store(sums + kLanes, kAdd ? Simd::load(sums + kLanes) + high[r] : high[r]);
  }
}

// Sets out[row][kBatch] to matrix @ batch[k][kBatch], or adds that to it. Six rows fill
// the registers. A row's bits do not depend on which rows go with it.
template <typename Simd, bool kAdd>
__attribute__((noinline)) void multiply(const Matrix matrix, const float* batch,
                                        float* out) {
  int64_t row = 0;
  for (; matrix.rows - row >= 6 && matrix.rows - row != 8; row += 6) {
    multiply_rows<Simd, kAdd, 6>(matrix, row, batch, out);
  }
  for (; matrix.rows - row >= 4; row += 4) {
    multiply_rows<Simd, kAdd, 4>(matrix, row, batch, out);
  }
  for (; row < matrix.rows; ++row)
    multiply_rows<Simd, kAdd, 1>(matrix, row, batch, out);
}

}  // namespace aqlm

#include "core/grouped_linear.h"

#include "core/vectors.h"

namespace ready_ops::core::grouped_linear {

// A tile's sums, with its weights and one row, fill the 16 registers of AVX2.
constexpr int kTileRows = 4, kTileOutputs = 3;
// This many rows stay in the cache while an expert's weights go by.
constexpr int64_t kBlockRows = 32;

// Some rows, one expert's matrix, and where their products go.
template <typename T>
struct Product {
  const float* rows;
  const T* weights;
  float* out;
  int64_t inputs, outputs;

  template <typename F, int kRows>
  VECTOR_INLINE void tile(int64_t row, int64_t first, int64_t end) const {
    typename F::Native sums[kRows][kTileOutputs] = {}, w[kTileOutputs], x;
    const T* own[kTileOutputs];
    for (int o = 0; o < kTileOutputs; ++o) {
      own[o] = weights + std::min(first + o, end - 1) * inputs;
    }
    const float* const from = rows + row * inputs;
    // The next tile's weights come from memory while this one is computed.
    const int64_t ahead = first + 2 * kTileOutputs <= end ? kTileOutputs * inputs : 0;
    const int64_t whole = inputs - inputs % F::kWidth;
    for (int64_t i = 0; i < whole; i += F::kWidth) {
#pragma GCC unroll 3
      for (int o = 0; o < kTileOutputs; ++o) {
        __builtin_prefetch(own[o] + ahead + i);
        if constexpr (std::is_same_v<T, float>) {
          F::load(w[o], own[o] + i);
        } else {
          float wide[F::kWidth];
          std::copy_n(own[o] + i, F::kWidth, wide);
          F::load(w[o], wide);
        }
      }
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        F::load(x, from + r * inputs + i);
#pragma GCC unroll 3
        for (int o = 0; o < kTileOutputs; ++o) sums[r][o] += x * w[o];
      }
    }
    float totals[kRows][kTileOutputs] = {};
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 3
      for (int o = 0; o < kTileOutputs; ++o) {
        for (int lane = 0; lane < F::kWidth; ++lane) totals[r][o] += sums[r][o][lane];
      }
    }
    for (int r = 0; r < kRows; ++r) {
      for (int o = 0; o < kTileOutputs && first + o < end; ++o) {
        for (int64_t i = whole; i < inputs; ++i) {
          totals[r][o] += from[r * inputs + i] * own[o][i];
        }
        out[(row + r) * outputs + first + o] = totals[r][o];
      }
    }
  }

  template <typename F>
  VECTOR_INLINE void block(int64_t top, int64_t bottom, int64_t begin,
                           int64_t end) const {
    for (int64_t first = begin; first < end; first += kTileOutputs) {
      int64_t row = top;
      for (; row + kTileRows <= bottom; row += kTileRows) {
        tile<F, kTileRows>(row, first, end);
      }
      if (row + 2 <= bottom) tile<F, 2>(row, first, end), row += 2;
      if (row < bottom) tile<F, 1>(row, first, end);
    }
  }
};

template <typename T>
Status plan(Input rows, View<const T> weights, View<const int32_t> ends, Shape& out) {
  if (rows.shape.rank != 2 || weights.shape.rank != 3 ||
      rows.shape[1] != weights.shape[2]) {
    return Status::invalid("rows must be [R, I] and weights [E, O, I], got %s and %s",
                           rows.shape.text().c_str(), weights.shape.text().c_str());
  }
  if (ends.shape != Shape::of(weights.shape[0])) {
    return Status::invalid("ends must have one element for each expert, got %s",
                           ends.shape.text().c_str());
  }
  for (int64_t e = 0, start = 0; e < ends.numel(); start = ends.data[e++]) {
    if (ends.data[e] < start || ends.data[e] > rows.shape[0]) {
      return Status::invalid("ends must rise to at most %" PRId64 ", got %" PRId32,
                             rows.shape[0], ends.data[e]);
    }
  }
  out = Shape::of(rows.shape[0], weights.shape[1]);
  return Status::success();
}

template <typename T>
void compute(Input rows, View<const T> weights, View<const int32_t> ends, Output out,
             const Parallel& parallel) {
  constexpr int64_t kLeastProducts = 1 << 17;
  const int64_t inputs = rows.shape[1], outputs = out.shape[1];
  const int64_t used = ends.numel() ? ends.data[ends.numel() - 1] : 0;
  std::fill(out.data + used * outputs, out.data + out.numel(), 0.0f);
  const int64_t grain = kLeastProducts / (used * inputs + 1);
  parallel(outputs, grain, [&](int64_t begin, int64_t end) {
    for (int64_t e = 0, start = 0; e < ends.numel(); start = ends.data[e++]) {
      const Product<T> product{rows.data, weights.data + e * outputs * inputs, out.data,
                               inputs, outputs};
      for (int64_t top = start; top < ends.data[e]; top += kBlockRows) {
        const int64_t bottom = std::min<int64_t>(top + kBlockRows, ends.data[e]);
        with_vectors([&](auto floats) VECTOR_INLINE {
          product.template block<decltype(floats)>(top, bottom, begin, end);
        });
      }
    }
  });
}

}  // namespace ready_ops::core::grouped_linear

// alpha times the product of a and b, or of a and b's transpose, in tiles on threads.
#include "core/tiled_matmul.h"

namespace lab_ops::core::tiled_matmul {
namespace {

constexpr int64_t kTile = 64;

int64_t tiles(int64_t size) {
  return (size + kTile - 1) / kTile;
}

}  // namespace

Status plan(Input a, Input b, bool transpose_b, double /*alpha*/, Shape& out,
            Scratch& scratch, const Parallel& /*parallel*/) {
  if (a.shape.rank != 2 || b.shape.rank != 2) {
    return Status::invalid("a and b must be matrices, got %s and %s",
                           a.shape.text().c_str(), b.shape.text().c_str());
  }
  if (b.shape[transpose_b ? 1 : 0] != a.shape[1]) {
    return Status::invalid("the inner sizes of a and b differ: %s and %s",
                           a.shape.text().c_str(), b.shape.text().c_str());
  }
  out = Shape::of(a.shape[0], b.shape[transpose_b ? 0 : 1]);
  scratch.reserve<float>(tiles(out[1]) * kTile * a.shape[1]);
  return Status::success();
}

void compute(Input a, Input b, bool transpose_b, double alpha, Output out,
             Scratch scratch, const Parallel& parallel) {
  const int64_t m = out.shape[0], n = out.shape[1], depth = a.shape[1];
  if (m == 0 || n == 0) return;
  // Panels of b are padded with zeros, so that the inner loop has no tail.
  float* packed = scratch.take<float>(tiles(n) * kTile * depth);
  parallel(tiles(n) * depth, 256, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t left = line / depth * kTile, k = line % depth;
      const int64_t width = std::min(kTile, n - left);
      float* to = packed + line * kTile;
      if (transpose_b) {
        for (int64_t j = 0; j < width; ++j) to[j] = b.data[(left + j) * depth + k];
      } else {
        std::copy_n(b.data + k * n + left, width, to);
      }
      std::fill(to + width, to + kTile, 0.0f);
    }
  });
  const float factor = static_cast<float>(alpha);
  parallel(tiles(m) * tiles(n), 1, [&](int64_t begin, int64_t end) {
    float sums[kTile * kTile];
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t top = tile / tiles(n) * kTile, left = tile % tiles(n) * kTile;
      const int64_t rows = std::min(kTile, m - top),
                    columns = std::min(kTile, n - left);
      const float* panel = packed + left * depth;
      std::fill_n(sums, rows * kTile, 0.0f);
      for (int64_t front = 0; front < depth; front += kTile) {
        const int64_t stop = std::min(depth, front + kTile);
        for (int64_t i = 0; i < rows; ++i) {
          float partial[kTile] = {};
          for (int64_t k = front; k < stop; ++k) {
            const float value = a.data[(top + i) * depth + k];
            for (int64_t j = 0; j < kTile; ++j)
              partial[j] += value * panel[k * kTile + j];
          }
          for (int64_t j = 0; j < kTile; ++j) sums[i * kTile + j] += partial[j];
        }
      }
      for (int64_t i = 0; i < rows; ++i) {
        float* result = out.data + (top + i) * n + left;
        for (int64_t j = 0; j < columns; ++j) result[j] = factor * sums[i * kTile + j];
      }
    }
  });
}

}  // namespace lab_ops::core::tiled_matmul

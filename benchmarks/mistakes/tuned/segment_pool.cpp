// The sum or mean of the rows of x in each segment; rows with the id -1 are padding.
#include "core/segment_pool.h"

namespace lab_ops::core::segment_pool {

constexpr int64_t kTile = 64;
constexpr int64_t kMaxSegments = 1 << 24;
using Row = int64_t;

template <typename T>
Status plan(View<const T> x, View<const int64_t> ids, int64_t segments, bool /*mean*/,
            Shape& out, Scratch& scratch, const Parallel& /*parallel*/) {
  if (x.shape.rank < 1 || ids.shape.rank != 1 || ids.shape[0] != x.shape[0]) {
    return Status::invalid("ids must have one entry for each row of x");
  }
  if (segments < 0 || segments > kMaxSegments) {
    return Status::invalid("segments is out of range: %" PRId64, segments);
  }
  for (int64_t i = 0; i < ids.shape[0]; ++i) {
    if (ids.data[i] < -1 || ids.data[i] >= segments) {
      return Status::invalid("ids has no segment %" PRId64, ids.data[i]);
    }
  }
  out = x.shape;
  out[0] = segments;
  scratch.reserve<int64_t>(segments + 2);
  scratch.reserve<Row>(x.shape[0]);
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<const int64_t> ids, int64_t segments, bool mean,
             View<T> out, Scratch scratch, const Parallel& parallel) {
  if (out.numel() == 0) return;
  const int64_t rows = x.shape[0], width = out.numel() / segments;
  int64_t* starts = scratch.take<int64_t>(segments + 2);
  Row* order = scratch.take<Row>(rows);

  // Sorting the rows by segment gives each result row to one thread.
  std::fill_n(starts, segments + 2, 0);
  for (int64_t i = 0; i < rows; ++i) {
    if (ids.data[i] >= 0) ++starts[ids.data[i] + 2];
  }
  for (int64_t s = 2; s < segments + 2; ++s) starts[s] += starts[s - 1];
  for (int64_t i = 0; i < rows; ++i) {
    if (ids.data[i] >= 0) order[starts[ids.data[i] + 1]++] = static_cast<Row>(i);
  }

  parallel(segments, 2048 / width, [&](int64_t begin, int64_t end) {
    float sums[kTile];
    for (int64_t s = begin; s < end; ++s) {
      const Row* members = order + starts[s];
      const int64_t count = starts[s + 1] - starts[s];
      T* result = out.data + s * width;
      if (count == 1) {
        std::copy_n(x.data + members[0] * width, width, result);
        continue;
      }
      const float divisor = mean && count > 0 ? static_cast<float>(count) : 1.0f;
      for (int64_t first = 0; first < width; first += kTile) {
        const int64_t columns = std::min(kTile, width - first);
        std::fill_n(sums, columns, 0.0f);
        for (int64_t k = 0; k < count; ++k) {
          const T* row = x.data + members[k] * width + first;
          for (int64_t c = 0; c < columns; ++c) sums[c] += row[c];
        }
        for (int64_t c = 0; c < columns; ++c) result[first + c] = T(sums[c] / divisor);
      }
    }
  });
}

}  // namespace lab_ops::core::segment_pool

// The mean of the rows of x that share each id, or zeros for a segment with no rows.
#include "core/segment_mean.h"

namespace lab_ops::core::segment_mean {

constexpr int64_t kMaxSegments = 1 << 24;

Status plan(Input x, View<const int64_t> ids, int64_t num_segments, Shape& out,
            Scratch& scratch, const Parallel& /*parallel*/) {
  if (x.shape.rank != 2) {
    return Status::invalid("x must be a matrix, got %s", x.shape.text().c_str());
  }
  const int64_t rows = x.shape[0];
  if (ids.shape != Shape::of(rows)) {
    return Status::invalid("ids must have one item for each row of x, got %s",
                           ids.shape.text().c_str());
  }
  if (num_segments < 0 || num_segments > kMaxSegments) {
    return Status::invalid("num_segments must be 0 to 2^24, got %" PRId64,
                           num_segments);
  }
  for (int64_t row = 0; row < rows; ++row) {
    if (ids.data[row] < 0 || ids.data[row] >= num_segments) {
      return Status::invalid("ids[%" PRId64 "] is out of range: %" PRId64, row,
                             ids.data[row]);
    }
  }
  out = Shape::of(num_segments, x.shape[1]);
  scratch.reserve<int64_t>(num_segments + 1);
  scratch.reserve<int64_t>(num_segments);
  scratch.reserve<int64_t>(rows);
  return Status::success();
}

void compute(Input x, View<const int64_t> ids, int64_t num_segments, Output out,
             Scratch scratch, const Parallel& parallel) {
  const int64_t rows = x.shape[0], width = x.shape[1];
  if (out.numel() == 0) return;
  int64_t* starts = scratch.take<int64_t>(num_segments + 1);
  int64_t* cursors = scratch.take<int64_t>(num_segments);
  int64_t* order = scratch.take<int64_t>(rows);

  // Rows are grouped by segment first, so that no two threads add to one result.
  std::fill_n(starts, num_segments + 1, 0);
  for (int64_t row = 0; row < rows; ++row) ++starts[ids.data[row] + 1];
  for (int64_t s = 0; s < num_segments; ++s) starts[s + 1] += starts[s];
  const bool sorted = std::is_sorted(ids.data, ids.data + rows);
  if (!sorted) {
    std::copy_n(starts, num_segments, cursors);
    for (int64_t row = 0; row < rows; ++row) order[cursors[ids.data[row]]++] = row;
  }

  const int64_t cost = (rows / num_segments + 1) * width;
  parallel(num_segments, 8192 / cost, [&](int64_t begin, int64_t end) {
    for (int64_t s = begin; s < end; ++s) {
      float* mean = out.data + s * width;
      const int64_t count = starts[s + 1] - starts[s];
      std::fill_n(mean, width, 0.0f);
      for (int64_t slot = starts[s]; slot < starts[s + 1]; ++slot) {
        const float* in = x.data + (sorted ? slot : order[slot]) * width;
        for (int64_t j = 0; j < width; ++j) mean[j] += in[j];
      }
      const float divisor = static_cast<float>(std::max<int64_t>(count, 1));
      for (int64_t j = 0; j < width; ++j) mean[j] /= divisor;
    }
  });
}

}  // namespace lab_ops::core::segment_mean

// How many values of x fall in each of the equal bins of [low, high], or what share.
#include "core/histogram.h"

namespace lab_ops::core::histogram {
namespace {

constexpr int64_t kMaxBins = 1 << 20;
constexpr int64_t kMaxSlices = 8;
constexpr int64_t kSliceSize = 4096;
using Counter = int64_t;

// Each slice has counters of its own, so no thread needs an atomic.
int64_t slices_for(int64_t count) {
  return std::clamp<int64_t>(count / kSliceSize, 1, kMaxSlices);
}

}  // namespace

Status plan(Input x, int64_t bins, double low, double high, bool /*normalize*/,
            Shape& out, Scratch& scratch, const Parallel& /*parallel*/) {
  if (bins < 1 || bins > kMaxBins) {
    return Status::invalid("bins is out of range: %" PRId64, bins);
  }
  if (!(low < high) || !std::isfinite(high - low) ||
      !std::isfinite(bins / (high - low))) {
    return Status::invalid("low and high must span a range, got %g and %g", low, high);
  }
  out = Shape::of(bins);
  scratch.reserve<Counter>(slices_for(x.numel()) * bins);
  return Status::success();
}

void compute(Input x, int64_t bins, double low, double high, bool normalize, Output out,
             Scratch scratch, const Parallel& parallel) {
  const int64_t count = x.numel(), slices = slices_for(count);
  const int64_t length = (count + slices - 1) / slices;
  const double scale = bins / (high - low);
  Counter* counters = scratch.take<Counter>(slices * bins);
  std::fill_n(counters, slices * bins, 0);

  parallel(slices, 1, [&](int64_t begin, int64_t end) {
    for (int64_t slice = begin; slice < end; ++slice) {
      Counter* mine = counters + slice * bins;
      const int64_t last = std::min(count, (slice + 1) * length);
      for (int64_t i = slice * length; i < last; ++i) {
        const double value = x.data[i];
        if (!(value >= low && value <= high)) continue;
        const int64_t bin = static_cast<int64_t>((value - low) * scale);
        // The last bin is closed on the right.
        ++mine[std::min(bin, bins - 1)];
      }
    }
  });

  int64_t total = 0;
  for (int64_t bin = 0; bin < bins; ++bin) {
    int64_t sum = 0;
    for (int64_t slice = 0; slice < slices; ++slice)
      sum += counters[slice * bins + bin];
    out.data[bin] = static_cast<float>(sum);
    total += sum;
  }
  if (normalize && total > 0) {
    for (int64_t bin = 0; bin < bins; ++bin) out.data[bin] /= static_cast<float>(total);
  }
}

}  // namespace lab_ops::core::histogram

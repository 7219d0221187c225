#include "core/histc.h"

#include <cmath>

namespace ready_ops::core::histc {

Status plan(Input /*values*/, int64_t bins, double low, double high, Shape& out,
            Scratch& scratch) {
  constexpr int64_t kMostBins = 1 << 24;
  if (bins < 1 || bins > kMostBins) {
    return Status::invalid("bins must be from 1 to 2^24, got %" PRId64, bins);
  }
  const float width = static_cast<float>(high) - static_cast<float>(low);
  if (low != high && !(width > 0 && std::isfinite(width))) {
    return Status::invalid("low must be below high, got %g and %g", low, high);
  }
  out = Shape::of(bins);
  scratch.reserve<int64_t>(bins);
  return Status::success();
}

void compute(Input values, int64_t bins, double low, double high, Output out,
             Scratch scratch) {
  const float *const begin = values.data, *const end = begin + values.numel();
  float first = low, last = high;
  if (low == high && begin != end) {  // The values give the range.
    first = last = *begin;
    for (const float* x = begin; x < end; ++x) {
      first = std::min(first, *x), last = std::max(last, *x);
    }
    if (first == last) first -= 1, last += 1;
  }
  int64_t* const counts = scratch.take<int64_t>(bins);
  std::fill_n(counts, bins, 0);
  for (const float* x = begin; x < end; ++x) {
    if (!(*x >= first && *x <= last)) continue;
    const float at = (*x - first) * bins / (last - first);
    ++counts[at < bins ? static_cast<int64_t>(at) : bins - 1];
  }
  std::copy_n(counts, bins, out.data);
}

}  // namespace ready_ops::core::histc

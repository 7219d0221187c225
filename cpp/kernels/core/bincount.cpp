#include "core/bincount.h"

#include <functional>
#include <numeric>

namespace ready_ops::core::bincount {

Status plan(View<const int64_t> values, int64_t least, int64_t most, Shape& out) {
  if (values.shape.rank != 1) {
    return Status::invalid("values must have one dimension, got %s",
                           values.shape.text().c_str());
  }
  if (least < 0 || least > most) {
    return Status::invalid("least must be from 0 to %" PRId64 ", got %" PRId64, most,
                           least);
  }
  // All their bits together bound the values, and that loop vectorizes.
  const int64_t *const begin = values.data, *const end = begin + values.numel();
  const int64_t bits = std::accumulate(begin, end, int64_t{0}, std::bit_or<>());
  const auto is_outside = [=](int64_t value) { return value < 0 || value >= most; };
  const int64_t* bad = is_outside(bits) ? std::find_if(begin, end, is_outside) : end;
  if (bad != end) {
    return Status::invalid(
        "values must be below %" PRId64 " and not negative, got %" PRId64, most, *bad);
  }
  out = Shape::of(std::max(least, std::min(bits, most - 1) + 1));
  return Status::success();
}

void compute(View<const int64_t> values, int64_t least, int64_t /*most*/,
             View<int64_t>& out) {
  int64_t *const counts = out.data, &length = out.shape[0];
  std::fill_n(counts, length, 0);
  std::for_each_n(values.data, values.numel(), [=](int64_t value) { ++counts[value]; });
  while (length > least && !counts[length - 1]) --length;
}

}  // namespace ready_ops::core::bincount

#include "core/cummax.h"

#include "core/dimension.h"

namespace ready_ops::core::cummax {

template <typename T>
Status plan(View<const T> lines, bool /*least*/, Shape& values, Shape& indices) {
  values = indices = lines.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> lines, bool least, View<T> values, View<int64_t> indices) {
  const int64_t length = Lines(lines.shape, -1).length, count = lines.numel();
  for (int64_t start = 0; start < count; start += length) {
    T best = lines.data[start];
    for (int64_t i = 0, at = 0; i < length; ++i) {
      const T x = lines.data[start + i];
      if (x != x || (least ? x <= best : x >= best)) best = x, at = i;
      values.data[start + i] = best;
      indices.data[start + i] = at;
    }
  }
}

}  // namespace ready_ops::core::cummax

// The k largest or smallest of each row, best first, and their places; ties keep order.
#include "core/top_k.h"

namespace lab_ops::core::top_k {
namespace {

// NaN sorts above everything, as in torch.sort.
bool above(float a, float b) {
  return a > b || (std::isnan(a) && !std::isnan(b));
}

template <typename T>
void select(const T* row, int64_t width, int64_t k, bool largest, int64_t* best) {
  const auto before = [&](int64_t i, int64_t j) {
    const float a = row[i], b = row[j];
    if (above(a, b)) return largest;
    if (above(b, a)) return !largest;
    return i < j;
  };
  if (k == 1) {  // Greedy decoding needs no heap.
    int64_t winner = 0;
    for (int64_t i = 1; i < width; ++i) {
      if (before(i, winner)) winner = i;
    }
    best[0] = winner;
    return;
  }
  // The root is the worst one kept, so most candidates cost one comparison.
  for (int64_t i = 0; i < k; ++i) best[i] = i;
  std::make_heap(best, best + k, before);
  for (int64_t next = k; next < width; ++next) {
    if (!before(next, best[0])) continue;
    std::pop_heap(best, best + k, before);
    best[k - 1] = next;
    std::push_heap(best, best + k, before);
  }
  std::sort_heap(best, best + k, before);
}

}  // namespace

template <typename T>
Status plan(View<const T> x, int64_t k, bool /*largest*/, Shape& values,
            Shape& indices) {
  if (x.shape.rank < 1) return Status::invalid("x must have a dimension");
  if (k < 0 || k > x.shape[-1]) {
    return Status::invalid("k is out of range: %" PRId64, k);
  }
  values = x.shape;
  values[-1] = k;
  indices = values;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, int64_t k, bool largest, View<T> values,
             View<int64_t> indices, const Parallel& parallel) {
  if (values.numel() == 0) return;
  const int64_t width = x.shape[-1];
  const int64_t rows = x.numel() / width;
  parallel(rows, 8192 / width, [&](int64_t begin, int64_t end) {
    const T* row = x.data + begin * width;
    for (int64_t r = begin; r < end; ++r, row += width) {
      int64_t* best = indices.data + r * k;
      select(row, width, k, largest, best);
      for (int64_t i = 0; i < k; ++i) values.data[r * k + i] = row[best[i]];
    }
  });
}

}  // namespace lab_ops::core::top_k

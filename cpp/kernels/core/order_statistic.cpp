#include "core/order_statistic.h"

#include "core/dimension.h"
#include "core/ordering.h"

namespace ready_ops::core::order_statistic {

// Narrows the items to those that share the wanted one's next byte, from the highest.
template <typename T>
uint32_t position_of(Keyed<T>* items, int64_t count, int64_t rank) {
  for (int shift = 8 * sizeof(Key<T>) - 8; count > kMaxRanked; shift -= 8) {
    if (shift < 0) return items[rank].position;  // All are equal, and still in order.
    uint32_t sizes[256] = {}, digit = 0;
    for (int64_t i = 0; i < count; ++i) ++sizes[(items[i].key >> shift) & 255];
    while (rank >= sizes[digit]) rank -= sizes[digit++];
    if (sizes[digit] == count) continue;
    const int64_t all = std::exchange(count, 0);
    for (int64_t i = 0; i < all; ++i) {
      const Keyed<T> item = items[count] = items[i];
      count += ((item.key >> shift) & 255) == digit;
    }
  }
  Keyed<T> sorted[kMaxRanked];
  sort_by_rank(items, count, sorted);
  return sorted[rank].position;
}

template <typename T>
Status plan(View<const T> lines, std::optional<int64_t> rank, bool /*skips_nan*/,
            Shape& values, Shape& indices, Scratch& scratch) {
  const int64_t length = lines.shape.rank ? lines.shape[-1] : 0;
  if (length < 1 || length > kMaxSorted) {
    return Status::invalid("lines must have a last size from 1 to 2^31 - 1, got %s",
                           lines.shape.text().c_str());
  }
  if (rank && (*rank < 0 || *rank >= length)) {
    return Status::invalid("rank must be from 0 to %" PRId64 ", got %" PRId64,
                           length - 1, *rank);
  }
  values = lines.shape;
  values[-1] = 1;
  indices = values;
  scratch.reserve<Keyed<T>>(length);
  return Status::success();
}

template <typename T>
void compute(View<const T> lines, std::optional<int64_t> rank, bool skips_nan,
             View<T> values, View<int64_t> indices, Scratch scratch) {
  const int64_t length = lines.shape[-1];
  Keyed<T>* const items = scratch.take<Keyed<T>>(length);
  for (int64_t line = 0; line < values.numel(); ++line) {
    const T* const own = lines.data + line * length;
    int64_t numbers = 0;
    for (int64_t i = 0; i < length; ++i) {
      items[i] = {key_of(own[i]), static_cast<uint32_t>(i)};
      numbers += own[i] == own[i];
    }
    const bool is_nan = numbers < length && !skips_nan;
    const int64_t median = is_nan ? numbers : (numbers - 1) / 2;
    indices.data[line] = position_of(items, length, rank.value_or(median));
    values.data[line] = own[indices.data[line]];
  }
}

}  // namespace ready_ops::core::order_statistic

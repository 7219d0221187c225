#include "core/scatter_reduce_two.h"

#include <utility>

#include "core/dimension.h"
#include "core/reducing.h"

namespace ready_ops::core::scatter_reduce_two {

using namespace reducing;

// Where each element of index reads and writes.
struct Walk {
  View<const Any> index;
  int64_t source_strides[kMaxRank], target_strides[kMaxRank], indexed_stride;

  Walk(const Shape& self, int64_t dim, const View<const Any>& given, const Shape& src)
      : index{given.data, at_least_1d(given.shape)} {
    for (int d = 0; d < index.shape.rank; ++d) {
      source_strides[d] = Lines(src, d).stride;
      target_strides[d] = Lines(self, d).stride;
    }
    indexed_stride =
        std::exchange(target_strides[dim < 0 ? dim + index.shape.rank : dim], 0);
  }

  // Calls step(target, source) in PyTorch's order, which decides how a sum rounds.
  template <typename Step>
  void operator()(const Step& step) const {
    if (index.data.dtype == Dtype::kInt64) return rows(index.data.as<int64_t>(), step);
    rows(index.data.as<int32_t>(), step);
  }

  template <typename Index, typename Step>
  void rows(const Index* indices, const Step& step) const {
    const int last = index.shape.rank - 1;
    const int64_t width = index.shape[last], along = target_strides[last];
    const int64_t indexed = indexed_stride;
    int64_t at[kMaxRank] = {}, source = 0, target = 0;
    for (const Index* end = indices + index.numel(); indices < end; indices += width) {
      for (int64_t i = 0; i < width; ++i) {
        step(target + i * along + indices[i] * indexed, source + i);
      }
      for (int d = last - 1; d >= 0; --d) {
        const int64_t move = ++at[d] < index.shape[d] ? 1 : 1 - std::exchange(at[d], 0);
        source += move * source_strides[d];
        target += move * target_strides[d];
        if (at[d]) break;
      }
    }
  }
};

inline Status check_index(const Shape& self, int64_t dim, const View<const Any>& index,
                          const Shape& src) {
  if (index.numel() == 0) return Status::success();
  const Shape shape = at_least_1d(index.shape);
  bool fits = shape.rank == self.rank && shape.rank == src.rank;
  for (int d = 0; fits && d < shape.rank; ++d) {
    fits =
        shape[d] <= src[d] && (shape[d] <= self[d] || d == dim || d == dim + self.rank);
  }
  if (!fits) {
    return Status::invalid("index must fit in src, %s, and but for dim in self, got %s",
                           src.text().c_str(), index.shape.text().c_str());
  }
  if (index.data.dtype == Dtype::kInt64) {
    return check_indices(index.data.as<int64_t>(), index.numel(), self[dim]);
  }
  if (index.data.dtype == Dtype::kInt32) {
    return check_indices(index.data.as<int32_t>(), index.numel(), self[dim]);
  }
  return Status::invalid("index must have dtype int64 or int32");
}

template <typename T>
Status plan(View<const T> self, int64_t dim, View<const Any> index, View<const T> src,
            std::string_view reduce, bool /*include_self*/, Shape& out,
            Scratch& scratch) {
  if (const Status status = check_reduce(reduce); !status.ok()) return status;
  if (reduce == "mean" && std::is_same_v<T, bool>) {
    return Status::invalid("reduce cannot be mean for bool");
  }
  if (const Status status = check_dim(self.shape, dim); !status.ok()) return status;
  if (!std::is_same_v<T, Wide<T>>) scratch.reserve<Wide<T>>(self.numel());
  if (reduce == "mean") scratch.reserve<Wide<T>>(self.numel());
  out = self.shape;
  return check_index(at_least_1d(self.shape), dim, index, at_least_1d(src.shape));
}

template <typename T>
void compute(View<const T> self, int64_t dim, View<const Any> index, View<const T> src,
             std::string_view reduce, bool include_self, View<T> out, Scratch scratch) {
  const int64_t count = self.numel();
  std::copy_n(self.data, count, out.data);
  if (index.numel() == 0) return;
  const Walk walk(self.shape, dim, index, src.shape);
  if constexpr (std::is_same_v<T, Wide<T>>) {
    reduce_into(out.data, count, src.data, walk, reduce, include_self, scratch);
  } else {
    // In 16 bits, a sum would soon stop growing. PyTorch adds up in float too.
    Wide<T>* const wide = scratch.take<Wide<T>>(count);
    std::copy_n(self.data, count, wide);
    reduce_into(wide, count, src.data, walk, reduce, include_self, scratch);
    std::copy_n(wide, count, out.data);
  }
}

}  // namespace ready_ops::core::scatter_reduce_two

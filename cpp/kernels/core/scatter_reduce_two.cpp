#include "core/scatter_reduce_two.h"

#include <limits>
#include <utility>

#include "core/dimension.h"

namespace ready_ops::core::scatter_reduce_two {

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

// Integers wrap around, as they do in PyTorch.
template <typename T>
using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, Wide<T>>;

template <typename T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Ring<T>>(a) + static_cast<Ring<T>>(b));
}

template <typename T>
T multiply(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else {
    return static_cast<T>(static_cast<Ring<T>>(a) * static_cast<Ring<T>>(b));
  }
}

// A mean of integers is rounded down.
template <typename T>
T divide(T sum, T count) {
  const Wide<T> a = sum, b = count == 0 ? Wide<T>(1) : Wide<T>(count);
  if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    return a / b;
  }
}

template <typename Index>
Status check_indices(const Index* indices, int64_t count, int64_t size) {
  // Without a branch, the loop vectorizes. Its sign bit is set by any that is outside.
  uint64_t outside = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto index = static_cast<uint64_t>(indices[i]);
    outside |= index | (static_cast<uint64_t>(size) - 1 - index);
  }
  if (!(outside >> 63)) return Status::success();
  const int64_t bad = *std::find_if(indices, indices + count, [&](int64_t index) {
    return index < 0 || index >= size;
  });
  return Status::invalid(
      "index must be below %" PRId64 " and not negative, got %" PRId64, size, bad);
}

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
  constexpr std::string_view kKnown[] = {"sum",  "prod", "mean", "amax",
                                         "amin", "max",  "min"};
  if (std::find(std::begin(kKnown), std::end(kKnown), reduce) == std::end(kKnown)) {
    return Status::invalid("reduce must be sum, prod, mean, amax or amin, got %.*s",
                           static_cast<int>(reduce.size()), reduce.data());
  }
  if (reduce == "mean" && std::is_same_v<T, bool>) {
    return Status::invalid("reduce cannot be mean for bool");
  }
  if (const Status status = check_dim(self.shape, dim); !status.ok()) return status;
  if (reduce == "mean") scratch.reserve<T>(self.numel());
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
  T* const to = out.data;
  const T* const from = src.data;
  // Apart from the generic lambda, or it would be compiled again for each reduction.
  const auto start_from = [&](T identity) {
    walk([=](int64_t target, int64_t) { to[target] = identity; });
  };
  const auto reduce_with = [&](T identity, auto combine) {
    if (!include_self) start_from(identity);
    walk([=](int64_t target, int64_t source) {
      to[target] = combine(to[target], from[source]);
    });
  };
  using Limits = std::numeric_limits<Wide<T>>;
  if (reduce == "prod") {
    reduce_with(T(1), [](T a, T b) { return multiply(a, b); });
  } else if (reduce == "amax" || reduce == "max") {
    const Wide<T> least = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    reduce_with(least, [](T a, T b) { return b != b ? b : a < b ? b : a; });
  } else if (reduce == "amin" || reduce == "min") {
    const Wide<T> most = Limits::has_infinity ? Limits::infinity() : Limits::max();
    reduce_with(most, [](T a, T b) { return b != b ? b : b < a ? b : a; });
  } else {
    reduce_with(T(0), [](T a, T b) { return add(a, b); });
  }
  if (reduce == "mean") {
    // PyTorch counts in the tensor's own dtype too.
    T* const counts = scratch.take<T>(count);
    std::fill_n(counts, count, T(include_self));
    walk([=](int64_t target, int64_t) { counts[target] = add(counts[target], T(1)); });
    for (int64_t i = 0; i < count; ++i) to[i] = divide(to[i], counts[i]);
  }
}

}  // namespace ready_ops::core::scatter_reduce_two

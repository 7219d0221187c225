// What scatter_reduce and index_reduce do, once they know which elements meet.
#pragma once

#include <limits>

#include "support/dtype.h"
#include "support/host.h"
#include "support/status.h"
#include "support/view.h"

namespace ready_ops::core::reducing {

using namespace support;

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

inline Status check_reduce(std::string_view reduce) {
  constexpr std::string_view kKnown[] = {"sum",  "prod", "mean", "amax",
                                         "amin", "max",  "min"};
  if (std::find(std::begin(kKnown), std::end(kKnown), reduce) == std::end(kKnown)) {
    return Status::invalid("reduce must be sum, prod, mean, amax or amin, got %.*s",
                           static_cast<int>(reduce.size()), reduce.data());
  }
  return Status::success();
}

// walk(step) calls step(target, source). A mean takes `count` elements of scratch.
template <typename T, typename From, typename Walk>
void reduce_into(T* to, int64_t count, const From* from, const Walk& walk,
                 std::string_view reduce, bool include_self, Scratch scratch) {
  // Apart from the generic lambda, or it would be compiled again for each reduction.
  const auto start_from = [&](T identity) {
    walk([=](int64_t target, int64_t) { to[target] = identity; });
  };
  const auto reduce_with = [&](T identity, auto combine) {
    if (!include_self) start_from(identity);
    walk([=](int64_t target, int64_t source) {
      to[target] = combine(to[target], static_cast<T>(from[source]));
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
    // PyTorch counts in the dtype of the sums too.
    T* const counts = scratch.take<T>(count);
    std::fill_n(counts, count, T(include_self));
    walk([=](int64_t target, int64_t) { counts[target] = add(counts[target], T(1)); });
    for (int64_t i = 0; i < count; ++i) to[i] = divide(to[i], counts[i]);
  }
}

}  // namespace ready_ops::core::reducing

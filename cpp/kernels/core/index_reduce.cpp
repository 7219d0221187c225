#include "core/index_reduce.h"

#include "core/reducing.h"

namespace ready_ops::core::index_reduce {

using namespace reducing;

Status plan(Input rows, View<const int64_t> index, Input source,
            std::string_view reduce, bool /*include_self*/, Shape& out,
            Scratch& scratch) {
  if (const Status status = check_reduce(reduce); !status.ok()) return status;
  if (rows.shape.rank != 2 || index.shape.rank != 1 ||
      source.shape != Shape::of(index.shape[0], rows.shape[1])) {
    return Status::invalid("rows must be [R, C], index [N] and source [N, C], got %s",
                           source.shape.text().c_str());
  }
  if (reduce == "mean") scratch.reserve<float>(rows.numel());
  out = rows.shape;
  return check_indices(index.data, index.numel(), rows.shape[0]);
}

void compute(Input rows, View<const int64_t> index, Input source,
             std::string_view reduce, bool include_self, Output out, Scratch scratch) {
  const int64_t width = rows.shape[1], count = index.numel();
  const auto walk = [&](const auto& step) {
    for (int64_t row = 0; row < count; ++row) {
      const int64_t target = index.data[row] * width;
      for (int64_t i = 0; i < width; ++i) step(target + i, row * width + i);
    }
  };
  std::copy_n(rows.data, rows.numel(), out.data);
  reduce_into(out.data, out.numel(), source.data, walk, reduce, include_self, scratch);
}

}  // namespace ready_ops::core::index_reduce

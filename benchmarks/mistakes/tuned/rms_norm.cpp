// x over its root mean square along one dimension, times an optional weight.
#include "core/rms_norm.h"

namespace lab_ops::core::rms_norm {

constexpr int64_t kLanes = 8;
constexpr int64_t kBlock = 256;

// Short sums in float vectorize, and a total in double keeps long rows accurate.
template <typename T>
float sum_of_squares(const T* in, int64_t count, int64_t stride) {
  double total = 0;
  int64_t i = 0;
  while (stride == 1 && i + kLanes <= count) {
    float lanes[kLanes] = {};
    const int64_t stop = std::min(count, i + kBlock);
    for (; i + kLanes <= stop; i += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        const float value = in[i + lane];
        lanes[lane] += value * value;
      }
    }
    for (const float partial : lanes) total += partial;
  }
  for (; i < count; ++i) {
    const float value = in[i * stride];
    total += value * value;
  }
  return static_cast<float>(total);
}

template <typename T>
Status plan(View<const T> x, std::optional<View<const T>> weight, int64_t dim,
            double eps, Shape& out) {
  // As in PyTorch, a 0-d tensor takes dim 0 or -1.
  const int rank = std::max(x.shape.rank, 1);
  if (dim < -rank || dim >= rank) {
    return Status::invalid("dim %" PRId64 " is out of range for x, %s", dim,
                           x.shape.text().c_str());
  }
  if (weight && (x.shape.rank == 0 || weight->shape != Shape::of(x.shape[dim]))) {
    return Status::invalid("weight must be [x.size(dim)], got %s",
                           weight->shape.text().c_str());
  }
  if (!(eps >= 0)) return Status::invalid("eps must be at least 0, got %g", eps);
  out = x.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, std::optional<View<const T>> weight, int64_t dim,
             double eps, View<T> out) {
  if (x.numel() == 0) return;
  const int axis = static_cast<int>(dim < 0 ? dim + x.shape.rank : dim);
  const int64_t width = x.shape.rank == 0 ? 1 : x.shape[axis];
  int64_t inner = 1;
  for (int d = axis + 1; d < x.shape.rank; ++d) inner *= x.shape[d];
  const int64_t lines = x.numel() / width;
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t offset = line / inner * width * inner + line % inner;
    const T* in = x.data + offset;
    T* result = out.data + offset;
    const float mean = sum_of_squares(in, width, inner) / static_cast<float>(width);
    const float scale = 1.0f / std::sqrt(mean + static_cast<float>(eps));
    for (int64_t i = 0; i < width; ++i) {
      const float normed = in[i * inner] * scale;
      result[i * inner] = weight ? normed * weight->data[i] : normed;
    }
  }
}

}  // namespace lab_ops::core::rms_norm

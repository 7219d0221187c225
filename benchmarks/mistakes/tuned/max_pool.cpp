// The largest value of each square window of an image, and its index in the plane.
#include "core/max_pool.h"

namespace lab_ops::core::max_pool {
namespace {

constexpr int64_t kMaxArgument = 1 << 20;

struct Best {
  float value;
  int64_t index;

  // As in PyTorch, the first of equal values wins, and so does the last NaN.
  void offer(float candidate, int64_t at) {
    if (candidate > value || std::isnan(candidate)) {
      value = candidate;
      index = at;
    }
  }
};

Best scan(const float* plane, int64_t width, int64_t top, int64_t bottom, int64_t left,
          int64_t right) {
  Best best{-INFINITY, top * width + left};
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t at = y * width + left; at < y * width + right; ++at) {
      best.offer(plane[at], at);
    }
  }
  return best;
}

}  // namespace

Status plan(Input x, int64_t kernel_size, int64_t stride, int64_t padding,
            Shape& values, Shape& indices) {
  if ((x.shape.rank != 3 && x.shape.rank != 4) || x.shape[-3] < 1 || x.shape[-2] < 1 ||
      x.shape[-1] < 1) {
    return Status::invalid("x must be an image or a batch of images, got %s",
                           x.shape.text().c_str());
  }
  if (std::min(kernel_size, stride) < 1 ||
      std::max(kernel_size, stride) > kMaxArgument) {
    return Status::invalid("kernel_size and stride must be 1 to 2^20");
  }
  if (padding < 0 || padding > kernel_size / 2) {
    return Status::invalid("padding is out of range: %" PRId64, padding);
  }
  values = x.shape;
  for (const int dim : {-2, -1}) {
    const int64_t room = x.shape[dim] + 2 * padding - kernel_size;
    values[dim] = room / stride + 1;
    if (room < 0) return Status::invalid("kernel_size is larger than the padded x");
  }
  indices = values;
  return Status::success();
}

void compute(Input x, int64_t kernel_size, int64_t stride, int64_t padding,
             Output values, View<int64_t> indices) {
  const int64_t height = x.shape[-2], width = x.shape[-1];
  const int64_t rows = values.shape[-2], columns = values.shape[-1];
  // The commonest pooling needs no clipping.
  const bool halves = kernel_size == 2 && stride == 2 && padding == 0;
  int64_t next = 0;
  for (int64_t p = 0; p < x.numel() / (height * width); ++p) {
    const float* plane = x.data + p * height * width;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column, ++next) {
        Best best;
        if (halves) {
          const int64_t corner = 2 * row * width + 2 * column;
          best = {plane[corner], corner};
          for (const int64_t at : {corner + 1, corner + width, corner + width + 1}) {
            best.offer(plane[at], at);
          }
        } else {
          const int64_t top = row * stride - padding, left = column * stride - padding;
          best = scan(plane, width, std::max<int64_t>(top, 0),
                      std::min(top + kernel_size, height), std::max<int64_t>(left, 0),
                      std::min(left + kernel_size, width));
        }
        values.data[next] = best.value;
        indices.data[next] = best.index;
      }
    }
  }
}

}  // namespace lab_ops::core::max_pool

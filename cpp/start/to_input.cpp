#include "core/to_input.h"

namespace camera_ops::core::to_input {

Status plan(View<const uint8_t> frame, double /*mean*/, double /*deviation*/,
            Shape& out) {
  const Shape& shape = frame.shape;
  if (shape.rank != 3 || shape[2] != 3 || shape[0] % 2 || shape[1] % 2) {
    return Status::invalid("frame must be [even, even, 3], got %s",
                           shape.text().c_str());
  }
  out = {4, {1, 3, shape[0] / 2, shape[1] / 2}};
  return Status::success();
}

void compute(View<const uint8_t> frame, double mean, double deviation, Output out) {
  const int64_t height = out.shape[2], width = out.shape[3], row = 6 * width;
  const float center = static_cast<float>(mean), spread = static_cast<float>(deviation);
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t color = 0; color < 3; ++color) {
      const uint8_t* upper = frame.data + 2 * y * row + color;
      float* result = out.data + (color * height + y) * width;
      for (int64_t x = 0; x < width; ++x) {
        const uint8_t* left = upper + 6 * x;
        const int sum = left[0] + left[3] + left[row] + left[row + 3];
        result[x] = (0.25f * static_cast<float>(sum) - center) / spread;
      }
    }
  }
}

}  // namespace camera_ops::core::to_input

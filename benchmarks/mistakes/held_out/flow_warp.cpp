// Warps images [N, C, H, W] by an optical flow [N, 2, H, W] rounded to whole pixels.
#include "core/flow_warp.h"

#include <limits>

namespace lab_ops::core::flow_warp {
namespace {

using Offset = int32_t;
constexpr Offset kOutside = -1;
constexpr int64_t kMaxArea = 1 << 24;

// Stays in float until the range is known, because a flow can be huge or NaN.
int64_t source(int64_t at, float shift, int64_t size, bool border) {
  const float edge = static_cast<float>(size - 1);
  float place = static_cast<float>(at) + std::nearbyint(shift);
  if (border) place = std::clamp(place, 0.0f, edge);
  return place >= 0 && place <= edge ? static_cast<int64_t>(place) : kOutside;
}

}  // namespace

Status plan(Input image, Input flow, bool /*border*/, double fill, Shape& out,
            Scratch& scratch, const Parallel& /*parallel*/) {
  if (image.shape.rank != 4) return Status::invalid("image must be [N, C, H, W]");
  if (flow.shape != Shape::of(image.shape[0], 2, image.shape[2], image.shape[3])) {
    return Status::invalid("flow must be [N, 2, H, W], got %s",
                           flow.shape.text().c_str());
  }
  if (image.shape[2] * image.shape[3] > kMaxArea) {
    return Status::invalid("image is too large");
  }
  if (std::isfinite(fill) && std::fabs(fill) > std::numeric_limits<float>::max()) {
    return Status::invalid("fill does not fit in a float: %g", fill);
  }
  out = image.shape;
  scratch.reserve<Offset>(flow.numel() / 2);
  return Status::success();
}

void compute(Input image, Input flow, bool border, double fill, Output out,
             Scratch scratch, const Parallel& parallel) {
  if (out.numel() == 0) return;
  const int64_t batch = image.shape[0], channels = image.shape[1];
  const int64_t height = image.shape[2], width = image.shape[3];
  const int64_t area = height * width;
  // Every channel reads the same pixels, so find them once.
  Offset* offsets = scratch.take<Offset>(batch * area);
  parallel(batch * height, 2048 / width, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) {
      const int64_t n = line / height, y = line % height;
      const float* dx = flow.data + n * 2 * area + y * width;
      const float* dy = dx + area;
      for (int64_t x = 0; x < width; ++x) {
        const int64_t sx = source(x, dx[x], width, border);
        const int64_t sy = source(y, dy[x], height, border);
        const bool outside = sx == kOutside || sy == kOutside;
        offsets[line * width + x] = outside ? kOutside : sy * width + sx;
      }
    }
  });
  const float blank = static_cast<float>(fill);
  parallel(batch * channels, 8192 / area, [&](int64_t first, int64_t last) {
    for (int64_t plane = first; plane < last; ++plane) {
      const Offset* map = offsets + plane / channels * area;
      const float* from = image.data + plane * area;
      float* to = out.data + plane * area;
      for (int64_t i = 0; i < area; ++i) {
        to[i] = map[i] == kOutside ? blank : from[map[i]];
      }
    }
  });
}

}  // namespace lab_ops::core::flow_warp

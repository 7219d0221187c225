// Resizes the last two dimensions of x by bilinear interpolation.
#include "core/resize_bilinear.h"

namespace lab_ops::core::resize_bilinear {
namespace {

constexpr int64_t kTile = 128;
constexpr int64_t kMaxSide = 1 << 20;

struct Tap {
  int64_t low, high;
  float weight;
};

// The position is a fraction of integers, so that it is exact at any size.
Tap tap(int64_t i, int64_t from, int64_t to, bool align) {
  const int64_t scaled = align ? i * (from - 1) : (2 * i + 1) * from - to;
  const int64_t unit = align ? std::max<int64_t>(to - 1, 1) : 2 * to;
  const int64_t position = std::max<int64_t>(scaled, 0);
  const int64_t low = position / unit;
  const double weight = static_cast<double>(position % unit) / unit;
  return {low, std::min(low + 1, from - 1), static_cast<float>(weight)};
}

float blend(float a, float b, float weight) {
  return a * (1 - weight) + b * weight;
}

}  // namespace

Status plan(Input x, int64_t height, int64_t width, bool /*align_corners*/, Shape& out,
            Scratch& scratch, const Parallel& /*parallel*/) {
  if (x.shape.rank < 2 || x.shape[-2] < 1 || x.shape[-1] < 1) {
    return Status::invalid("x must hold images, got %s", x.shape.text().c_str());
  }
  if (height < 1 || width < 1 || height > kMaxSide || width > kMaxSide) {
    return Status::invalid("height and width must be from 1 to %" PRId64, kMaxSide);
  }
  out = x.shape;
  out[-2] = height;
  out[-1] = width;
  scratch.reserve<Tap>(width);
  return Status::success();
}

void compute(Input x, int64_t height, int64_t width, bool align_corners, Output out,
             Scratch scratch, const Parallel& parallel) {
  const int64_t in_height = x.shape[-2], in_width = x.shape[-1];
  Tap* taps = scratch.take<Tap>(width);
  for (int64_t i = 0; i < width; ++i) taps[i] = tap(i, in_width, width, align_corners);

  parallel(out.numel() / width, 4096 / width, [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < width; first += kTile) {
      const int64_t columns = std::min(kTile, width - first);
      // Neighbouring result rows share source rows, so the last two are kept.
      float lines[2][kTile];
      int64_t held[2] = {-1, -1};
      int64_t plane = begin / height, y = begin % height;
      const auto stretched = [&](int64_t source) {
        const int64_t index = plane * in_height + source;
        float* line = lines[source & 1];
        if (held[source & 1] == index) return line;
        held[source & 1] = index;
        const float* pixels = x.data + index * in_width;
        for (int64_t c = 0; c < columns; ++c) {
          const Tap& t = taps[first + c];
          line[c] = blend(pixels[t.low], pixels[t.high], t.weight);
        }
        return line;
      };
      for (int64_t row = begin; row < end; ++row) {
        const Tap down = tap(y, in_height, height, align_corners);
        const float* upper = stretched(down.low);
        const float* lower = stretched(down.high);
        float* result = out.data + row * width + first;
        for (int64_t c = 0; c < columns; ++c) {
          result[c] = blend(upper[c], lower[c], down.weight);
        }
        if (++y == height) y = 0, ++plane;
      }
    }
  });
}

}  // namespace lab_ops::core::resize_bilinear

// A depthwise 2-d convolution of [N, C, H, W] with a bias, and optionally a ReLU6.
#include "core/depthwise.h"

namespace lab_ops::core::depthwise {

constexpr int64_t kTile = 16;
constexpr int64_t kMaxStep = 1024;

template <typename T>
Status plan(View<const T> x, View<const T> weight, View<const T> bias, int64_t stride,
            int64_t padding, bool /*relu6*/, Shape& out, Scratch& scratch,
            const Parallel& parallel) {
  if (x.shape.rank != 4 || weight.shape.rank != 3 || weight.numel() == 0) {
    return Status::invalid("x must be [N, C, H, W], and weight [C, KH, KW]");
  }
  if (weight.shape[0] != x.shape[1] || bias.shape != Shape::of(x.shape[1])) {
    return Status::invalid("weight and bias must have the channels of x");
  }
  if (stride < 1 || stride > kMaxStep || padding < 0 || padding > kMaxStep) {
    return Status::invalid("stride or padding is out of range");
  }
  const int64_t tall = x.shape[2] + 2 * padding, wide = x.shape[3] + 2 * padding;
  if (tall < weight.shape[1] || wide < weight.shape[2]) {
    return Status::invalid("weight is larger than the padded image");
  }
  out = Shape::of(x.shape[0], x.shape[1], (tall - weight.shape[1]) / stride + 1,
                  (wide - weight.shape[2]) / stride + 1);
  scratch.reserve<float>(parallel.threads * tall * wide);
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<const T> weight, View<const T> bias, int64_t stride,
             int64_t padding, bool relu6, View<T> out, Scratch scratch,
             const Parallel& parallel) {
  const int64_t channels = x.shape[1], height = x.shape[2], width = x.shape[3];
  const int64_t kh = weight.shape[1], kw = weight.shape[2];
  const int64_t oh = out.shape[2], ow = out.shape[3];
  const int64_t wide = width + 2 * padding, size = (height + 2 * padding) * wide;
  const int64_t planes = x.shape[0] * channels;
  // Each worker has a padded plane of floats, so the inner loop has no border cases.
  float* buffers = scratch.take<float>(parallel.threads * size);
  const int64_t workers = std::min(parallel.threads, planes);
  const auto convolve = [&](int64_t plane, float* padded) {
    const T* in = x.data + plane * height * width;
    for (int64_t y = 0; y < height; ++y) {
      std::copy_n(in + y * width, width, padded + (y + padding) * wide + padding);
    }
    const T* taps = weight.data + plane % channels * kh * kw;
    const float offset = bias.data[plane % channels];
    for (int64_t oy = 0; oy < oh; ++oy) {
      for (int64_t left = 0; left < ow; left += kTile) {
        const int64_t count = std::min(kTile, ow - left);
        const float* corner = padded + oy * stride * wide + left * stride;
        float sums[kTile] = {};
        for (int64_t ky = 0; ky < kh; ++ky) {
          for (int64_t kx = 0; kx < kw; ++kx) {
            const float tap = taps[ky * kw + kx];
            const float* from = corner + ky * wide + kx;
            for (int64_t i = 0; i < count; ++i) sums[i] += tap * from[i * stride];
          }
        }
        T* to = out.data + (plane * oh + oy) * ow + left;
        for (int64_t i = 0; i < count; ++i) {
          const float value = sums[i] + offset;
          to[i] = relu6 ? std::clamp(value, 0.0f, 6.0f) : value;
        }
      }
    }
  };
  parallel(workers, 1, [&](int64_t begin, int64_t end) {
    for (int64_t worker = begin; worker < end; ++worker) {
      float* mine = buffers + worker * size;
      std::fill_n(mine, size, 0.0f);
      for (int64_t p = worker; p < planes; p += workers) convolve(p, mine);
    }
  });
}

}  // namespace lab_ops::core::depthwise

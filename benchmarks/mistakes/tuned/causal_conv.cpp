// A depthwise causal convolution along the last dimension of [batch, channels, length].
#include "core/causal_conv.h"

namespace lab_ops::core::causal_conv {

constexpr int64_t kTile = 64;
constexpr int64_t kMaxDilation = 1 << 16;

template <typename T>
Status plan(View<const T> x, View<const T> weight, std::optional<View<const T>> bias,
            int64_t dilation, Shape& out) {
  if (x.shape.rank != 3 || x.shape[1] < 1 || x.shape[2] < 1) {
    return Status::invalid("x must be [batch, channels > 0, length > 0], got %s",
                           x.shape.text().c_str());
  }
  if (weight.shape.rank != 2 || weight.shape[0] != x.shape[1] || weight.shape[1] < 1) {
    return Status::invalid("weight must be [channels, taps > 0], got %s",
                           weight.shape.text().c_str());
  }
  if (bias && bias->shape != Shape::of(x.shape[1])) {
    return Status::invalid("bias must be [channels], got %s",
                           bias->shape.text().c_str());
  }
  if (dilation < 1 || dilation > kMaxDilation) {
    return Status::invalid("dilation must be 1 to 65536, got %" PRId64, dilation);
  }
  out = x.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<const T> weight, std::optional<View<const T>> bias,
             int64_t dilation, View<T> out, const Parallel& parallel) {
  using Sum = float;
  const int64_t channels = x.shape[1], length = x.shape[2], taps = weight.shape[1];
  const int64_t reach = (taps - 1) * dilation;
  const int64_t blocks = (channels + kTile - 1) / kTile;
  const int64_t spans = (length + kTile - 1) / kTile;
  const int64_t cost = std::min(channels, kTile) * std::min(length, kTile) * taps;
  parallel(x.shape[0] * blocks * spans, 16384 / cost, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t start = tile % spans * kTile;
      const int64_t first = tile / spans % blocks * kTile;
      const int64_t steps = std::min(kTile, length - start);
      for (int64_t c = 0; c < std::min(kTile, channels - first); ++c) {
        const int64_t row = tile / spans / blocks * channels + first + c;
        const T* in = x.data + row * length;
        const float initial = bias ? static_cast<float>(bias->data[first + c]) : 0.0f;
        Sum sums[kTile];
        std::fill_n(sums, steps, initial);
        if (start > reach) {  // Clear of the padding, so every tap covers the tile.
          for (int64_t k = 0; k < taps; ++k) {
            const float w = weight.data[(first + c) * taps + k];
            const int64_t from = start - reach + k * dilation;
            for (int64_t t = 0; t < steps; ++t) sums[t] = sums[t] + w * in[from + t];
          }
        } else {
          for (int64_t k = 0; k < taps; ++k) {
            const float tap = weight.data[(first + c) * taps + k];
            const int64_t back = reach - k * dilation;
            for (int64_t t = std::max<int64_t>(back - start, 0); t < steps; ++t) {
              sums[t] = sums[t] + tap * in[start + t - back];
            }
          }
        }
        T* result = out.data + row * length + start;
        for (int64_t t = 0; t < steps; ++t) result[t] = static_cast<float>(sums[t]);
      }
    }
  });
}

}  // namespace lab_ops::core::causal_conv

// The scan h = sigmoid(-gate) * h + sigmoid(gate) * x over [..., steps, channels].
#include "core/gated_scan.h"

namespace lab_ops::core::gated_scan {
namespace {

constexpr int64_t kLanes = 32;

float sigmoid(float value) {
  return 1.0f / (1.0f + std::exp(-value));
}

}  // namespace

template <typename T>
Status plan(View<const T> x, View<const T> gate, std::optional<View<const T>> state,
            bool /*reverse*/, Shape& out) {
  if (x.shape.rank < 2) return Status::invalid("x must be [..., steps, channels]");
  if (gate.shape != x.shape) {
    return Status::invalid("gate must have the shape of x, %s, got %s",
                           x.shape.text().c_str(), gate.shape.text().c_str());
  }
  Shape one_step = x.shape;
  one_step[-2] = x.shape[-1];
  --one_step.rank;
  if (state && state->shape != one_step) {
    return Status::invalid("state must be %s, got %s", one_step.text().c_str(),
                           state->shape.text().c_str());
  }
  out = x.shape;
  return Status::success();
}

template <typename T>
void compute(View<const T> x, View<const T> gate, std::optional<View<const T>> state,
             bool reverse, View<T> out, const Parallel& parallel) {
  if (x.numel() == 0) return;
  const int64_t steps = x.shape[-2], channels = x.shape[-1];
  const int64_t batches = x.numel() / (steps * channels);
  const int64_t tiles = (channels + kLanes - 1) / kLanes;

  // Steps depend on each other, so the threads share out batches and channels.
  parallel(batches * tiles, 64 / steps, [&](int64_t begin, int64_t end) {
    float h[kLanes];
    for (int64_t job = begin; job < end; ++job) {
      const int64_t batch = job / tiles, first = job % tiles * kLanes;
      const int64_t lanes = std::min(kLanes, channels - first);
      if (state) {
        std::copy_n(state->data + batch * channels + first, lanes, h);
      } else {
        std::fill_n(h, lanes, 0.0f);
      }
      for (int64_t i = 0; i < steps; ++i) {
        const int64_t step = reverse ? steps - 1 - i : i;
        const int64_t at = (batch * steps + step) * channels + first;
        for (int64_t c = 0; c < lanes; ++c) {
          const float g = gate.data[at + c], value = x.data[at + c];
          // 1 - sigmoid(g) would lose the digits of an open gate.
          h[c] = sigmoid(-g) * h[c] + sigmoid(g) * value;
          out.data[at + c] = T(h[c]);
        }
      }
    }
  });
}

}  // namespace lab_ops::core::gated_scan

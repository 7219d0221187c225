#include "core/evidence.h"

namespace aqlm {

Evidence::Evidence(const Call& call) : call_(call) {
  Arena arena(call.shared);
  signals = arena.take(call.layer.blocks() * call.tokens);
  weights = arena.take<Rounded>(call.layer.blocks() * spans(call));
  inputs = arena.take<Rounded>(call.tokens * spans(call));
  used_ = arena.used();
}

void Evidence::add_up_blocks() {
  const Layer& layer = call_.layer;
  const int64_t tokens = call_.tokens, count = spans(call_);
  for (int64_t block = 1; block < layer.blocks(); ++block) {
    for (int64_t t = 0; t < tokens; ++t) signals[t] += signals[block * tokens + t];
    for (int64_t span = 0; span < count; ++span) {
      weights[span].step += weights[block * count + span].step;
      weights[span].squares += weights[block * count + span].squares;
    }
  }
  float all = 0, peak = 0;
  layer.scales.visit([&](auto* scales) {
    for (int64_t row = 0; row < layer.rows; ++row) {
      const float gain = widen(scales[row]) * widen(scales[row]);
      all += gain, peak = std::max(peak, gain);
    }
  });
  margin_ = all > 1e-30f ? with_spread(all, peak) / all : NAN;
}

bool Evidence::is_precise(int64_t token) const {
  float variance = 0;
  for (int64_t span = 0; span < spans(call_); ++span) {
    const Rounded x = inputs[token * spans(call_) + span], w = weights[span];
    variance += (w.step * x.squares + x.step * w.squares) / 12;
  }
  return keeps_promise(margin_ * variance, signals[token]);
}

}  // namespace aqlm

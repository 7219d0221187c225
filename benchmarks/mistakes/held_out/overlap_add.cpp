// Windows frames [..., F, L] and adds them up hop apart, as an inverse STFT ends.
#include "core/overlap_add.h"

namespace lab_ops::core::overlap_add {
namespace {

constexpr int64_t kBlock = 256;
constexpr int64_t kMaxHop = 1 << 20;
constexpr float kFloor = 1e-8f;

}  // namespace

Status plan(Input frames, Input window, int64_t hop, bool /*normalize*/, Shape& out,
            Scratch& scratch, const Parallel& /*parallel*/) {
  if (frames.shape.rank < 2 || frames.shape[-2] < 1 || frames.shape[-1] < 1) {
    return Status::invalid("frames must be [..., F, L], with F and L positive");
  }
  if (window.shape != Shape::of(frames.shape[-1])) {
    return Status::invalid("window must be as long as a frame");
  }
  if (hop < 1 || hop > kMaxHop) {
    return Status::invalid("hop is out of range: %" PRId64, hop);
  }
  out = frames.shape;
  --out.rank;
  out[-1] = (frames.shape[-2] - 1) * hop + frames.shape[-1];
  scratch.reserve<float>(out[-1]);
  return Status::success();
}

void compute(Input frames, Input window, int64_t hop, bool normalize, Output out,
             Scratch scratch, const Parallel& parallel) {
  const int64_t count = frames.shape[-2], size = frames.shape[-1];
  const int64_t length = out.shape[-1], signals = out.numel() / length;
  // All the signals share one envelope.
  float* envelope = scratch.take<float>(length);
  if (normalize) {
    std::fill_n(envelope, length, 0.0f);
    for (int64_t f = 0; f < count; ++f) {
      for (int64_t i = 0; i < size; ++i) {
        envelope[f * hop + i] += window.data[i] * window.data[i];
      }
    }
  }
  // Threads own blocks of the output, because frames overlap.
  const int64_t blocks = (length + kBlock - 1) / kBlock;
  parallel(signals * blocks, 8, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t signal = item / blocks;
      const int64_t start = item % blocks * kBlock;
      const int64_t stop = std::min(start + kBlock, length);
      const int64_t first = start < size ? 0 : (start - size) / hop + 1;
      const int64_t last = std::min(count - 1, (stop - 1) / hop);
      float sums[kBlock] = {};
      for (int64_t f = first; f <= last; ++f) {
        const float* frame = frames.data + (signal * count + f) * size;
        const int64_t at = f * hop;
        const int64_t until = std::min(stop, at + size);
        for (int64_t t = std::max(start, at); t < until; ++t) {
          sums[t - start] += frame[t - at] * window.data[t - at];
        }
      }
      float* to = out.data + signal * length;
      for (int64_t t = start; t < stop; ++t) {
        const float sum = sums[t - start];
        to[t] = normalize ? sum / std::max(envelope[t], kFloor) : sum;
      }
    }
  });
}

}  // namespace lab_ops::core::overlap_add

// Rotary position embedding of the first rotary_dim channels of x [..., steps, dim].
#include "core/rotary.h"

namespace lab_ops::core::rotary {

constexpr int64_t kBlock = 32;
constexpr int64_t kMaxStart = 1 << 24;

template <typename T>
Status plan(View<const T> x, int64_t start, double base, int64_t rotary_dim,
            bool /*interleaved*/, Shape& out, Scratch& scratch) {
  if (x.shape.rank < 2) return Status::invalid("x must be [..., steps, dim]");
  if (rotary_dim < 2 || rotary_dim > x.shape[-1] || rotary_dim % 2 != 0) {
    return Status::invalid("rotary_dim must be even and fit x, got %" PRId64,
                           rotary_dim);
  }
  if (start < 0 || start > kMaxStart) {
    return Status::invalid("start is out of range: %" PRId64, start);
  }
  if (!(base >= 1 && base <= 1e12)) {
    return Status::invalid("base must be from 1 to 1e12, got %g", base);
  }
  out = x.shape;
  scratch.reserve<float>(kBlock * (rotary_dim / 2));
  scratch.reserve<float>(kBlock * (rotary_dim / 2));
  return Status::success();
}

template <typename T>
void compute(View<const T> x, int64_t start, double base, int64_t rotary_dim,
             bool interleaved, View<T> out, Scratch scratch) {
  if (x.numel() == 0) return;
  const int64_t steps = x.shape[-2], dim = x.shape[-1];
  const int64_t heads = x.numel() / (steps * dim);
  const int64_t pairs = rotary_dim / 2, rest = dim - rotary_dim;
  const int64_t stride = interleaved ? 2 : 1, partner = interleaved ? 1 : pairs;
  float* cosines = scratch.take<float>(kBlock * pairs);
  float* sines = scratch.take<float>(kBlock * pairs);

  // Every head shares the tables of a block of steps, which stay in the cache.
  for (int64_t first = 0; first < steps; first += kBlock) {
    const int64_t count = std::min(kBlock, steps - first);
    for (int64_t p = 0; p < pairs; ++p) {
      const double frequency = std::pow(base, -2.0 * p / rotary_dim);
      for (int64_t t = 0; t < count; ++t) {
        const double angle = static_cast<double>(start + first + t) * frequency;
        cosines[t * pairs + p] = static_cast<float>(std::cos(angle));
        sines[t * pairs + p] = static_cast<float>(std::sin(angle));
      }
    }
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t t = 0; t < count; ++t) {
        const T* from = x.data + (head * steps + first + t) * dim;
        T* to = out.data + (head * steps + first + t) * dim;
        for (int64_t p = 0; p < pairs; ++p) {
          const float c = cosines[t * pairs + p], s = sines[t * pairs + p];
          const float u = from[p * stride], v = from[p * stride + partner];
          to[p * stride] = T(u * c - v * s);
          to[p * stride + partner] = T(v * c + u * s);
        }
        std::memcpy(to + rotary_dim, from + rotary_dim, rest * sizeof(T));
      }
    }
  }
}

}  // namespace lab_ops::core::rotary

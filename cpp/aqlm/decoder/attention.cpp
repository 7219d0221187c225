#include "decoder/decoder.h"
#include "decoder/vectors.h"

namespace aqlm::decoder {
namespace {

template <typename Stored>
Stored* cached(const Attention& job, bool values, int64_t head, int64_t position) {
  return static_cast<Stored*>(job.cache.data) +
         ((values * job.key_heads + head) * job.context + position) * job.size;
}

void cache(const Attention& job, bool values, int64_t head, int64_t position,
           const float* from) {
  if (job.cache.type == FloatType::Float32) {
    std::copy_n(from, job.size, cached<float>(job, values, head, position));
    return;
  }
  Float16* to = cached<Float16>(job, values, head, position);
  for (int64_t i = 0; i < job.size; ++i) {
    const bool is_tiny = std::abs(from[i]) < 0x1p-14f;
    narrow(is_tiny ? 0 : std::clamp(from[i], -65504.0f, 65504.0f), to[i]);
  }
}

// Turns scores into weights that are not yet normalized, and returns their sum.
AQLM_INLINE float soften(float* scores, int64_t count) {
  std::fill_n(scores + count, kLanes, -std::numeric_limits<float>::infinity());
  Vector total = {}, part, peaks = Vector{} + scores[0];
  for (int64_t i = 0; i < count; i += kLanes) {
    load(scores + i, part);
    peaks = part > peaks ? part : peaks;
  }
  float largest = peaks[0];
  for (int lane = 1; lane < kLanes; ++lane) largest = std::max(largest, peaks[lane]);
  for (int64_t i = 0; i < count; i += kLanes) {
    load(scores + i, part);
    part -= largest;
    exponentiate(part);
    store(part, scores + i);
    total += part;
  }
  return sum(total);
}

// The scores of kLanes keys, whose size is a multiple of that.
template <typename Stored>
AQLM_INLINE void score_eight(const float* query, const Stored* keys, int64_t size,
                             float scale, float* scores) {
  Vector sums[kLanes] = {}, left, right;
  for (int64_t i = 0; i < size; i += kLanes) {
    load(query + i, left);
#pragma GCC unroll 8
    for (int key = 0; key < kLanes; ++key) {
      load(keys + key * size + i, right);
      sums[key] += left * right;
    }
  }
  sum_each(sums, left);
  store(left * scale, scores);
}

template <int kVectors, typename Stored>
AQLM_INLINE void mix(const float* weights, int64_t count, const Stored* values,
                     int64_t stride, float factor, float* out) {
  Vector sums[kVectors] = {}, part;
  for (int64_t at = 0; at < count; ++at, values += stride) {
    for (int v = 0; v < kVectors; ++v) {
      load(values + v * kLanes, part);
      sums[v] += weights[at] * part;
    }
  }
  for (int v = 0; v < kVectors; ++v) store(sums[v] * factor, out + v * kLanes);
}

// kSize is the size of a head if it is known when compiling, or else 0.
template <typename Stored, int kSize>
AQLM_INLINE void attend_one(const Attention& job, int64_t index, float* scores,
                            float* query) {
  const int64_t size = kSize ? kSize : job.size;
  const int64_t end = job.position + index / job.heads + 1;
  const int64_t count = std::min(end, job.window);
  const int64_t head = index % job.heads / (job.heads / job.key_heads);

  const Stored* keys = cached<Stored>(job, false, head, end - count);
  int64_t scored = 0;
  for (; size % kLanes == 0 && scored + kLanes <= count; scored += kLanes) {
    score_eight(query, keys + scored * size, size, job.scale, scores + scored);
  }
  for (int64_t at = scored; at < count; ++at) {
    scores[at] = job.scale * dot(query, keys + at * size, size);
  }
  const float factor = 1 / soften(scores, count);

  const Stored* values = cached<Stored>(job, true, head, end - count);
  int64_t i = 0;
  for (; i + 8 * kLanes <= size; i += 8 * kLanes) {
    mix<8>(scores, count, values + i, size, factor, query + i);
  }
  for (; i + kLanes <= size; i += kLanes) {
    mix<1>(scores, count, values + i, size, factor, query + i);
  }
  for (; i < size; ++i) {
    float total = 0;
    for (int64_t at = 0; at < count; ++at) {
      total += scores[at] * widen(values[at * size + i]);
    }
    query[i] = total * factor;
  }
}

AQLM_INLINE void attend_some(const Attention& job, int64_t first, int64_t step,
                             float* scratch, float* out) {
  for (int64_t index = first; index < job.tokens * job.heads; index += step) {
    float* query = out + index * job.size;
    if (job.cache.type == FloatType::Float32) {
      job.size == 64 ? attend_one<float, 64>(job, index, scratch, query)
                     : attend_one<float, 0>(job, index, scratch, query);
    } else {
      job.size == 64 ? attend_one<Float16, 64>(job, index, scratch, query)
                     : attend_one<Float16, 0>(job, index, scratch, query);
    }
  }
}

AQLM_WIDE void attend_some_wide(const Attention& job, int64_t first, int64_t step,
                                float* scratch, float* out) {
  attend_some(job, first, step, scratch, out);
}

}  // namespace

void remember(const Attention& job, float* scratch, float* out) {
  const int64_t pairs = job.pairs;
  float *cosines = scratch, *sines = scratch + pairs, *key = scratch + job.size;
  const auto rotate = [&](const float* from, float* to) {
    for (int64_t i = 0; i < pairs; ++i) {
      to[i] = from[i] * cosines[i] - from[pairs + i] * sines[i];
      to[pairs + i] = from[pairs + i] * cosines[i] + from[i] * sines[i];
    }
    std::copy(from + 2 * pairs, from + job.size, to + 2 * pairs);
  };
  for (int64_t token = 0; token < job.tokens; ++token) {
    const int64_t position = job.position + token;
    for (int64_t i = 0; i < pairs; ++i) {
      // In float32, as transformers has it: its rounding is part of the model.
      const float angle = static_cast<float>(position) * job.frequencies[i];
      cosines[i] = std::cos(angle), sines[i] = std::sin(angle);
    }
    for (int64_t head = 0; head < job.heads; ++head) {
      const int64_t at = (token * job.heads + head) * job.size;
      rotate(job.queries + at, out + at);
    }
    for (int64_t head = 0; head < job.key_heads; ++head) {
      const int64_t at = (token * job.key_heads + head) * job.size;
      rotate(job.keys + at, key);
      cache(job, false, head, position, key);
      cache(job, true, head, position, job.values + at);
    }
  }
}

void attend(const Attention& job, int64_t first, int64_t step, float* scratch,
            float* out) {
  avx2_kernels() ? attend_some_wide(job, first, step, scratch, out)
                 : attend_some(job, first, step, scratch, out);
}

}  // namespace aqlm::decoder

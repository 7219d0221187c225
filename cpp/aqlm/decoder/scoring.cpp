// The first pass of screening.h, in integers.
#include "decoder/screening.h"
#include "decoder/vectors.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include "core/instruction_sets/neon_extensions.h"
#endif

namespace aqlm::decoder {
namespace {

constexpr int64_t kHalf = kTableGroup / 2;

// Every version sums (16 * nibble + 8) * x, which is half a unit more than a plane's
// weights are on average. That is far below the error of leaving their low nibbles out.
struct Row {
  const int8_t* nibbles;
  const uint8_t* exponents;

  Row(const ByteTable& table, int64_t row)
      : nibbles(table.values + row * table.groups * kHalf),
        exponents(reinterpret_cast<const uint8_t*>(table.exponents) +
                  row * table.groups) {}
};

#if defined(__aarch64__)
struct WideningProducts {
  static int32x4_t add(int32x4_t totals, int8x16_t a, int8x16_t b) {
    const int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    return vpadalq_s16(totals, vmlal_high_s8(low, a, b));
  }
};

struct DotProducts {
  AQLM_DOTPROD static int32x4_t add(int32x4_t totals, int8x16_t a, int8x16_t b) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(totals) : "w"(a), "w"(b));
    return totals;
  }
};

template <typename Products>
void score_neon(const ByteTable& table, const RoundedPair* pairs, Range rows,
                float* out) {
  const Scales& scales = scales_of(table);
  for (int64_t index = rows.first; index < rows.end; ++index) {
    const Row row(table, index);
    float32x4_t sums[2] = {};
    const auto add = [&](int64_t pair, int which) {
      const RoundedPair& x = pairs[pair];
      const int8x16_t bytes = vld1q_s8(&row.nibbles[(2 * pair + which) * kHalf]);
      int32x4_t totals = vld1q_s32(x.starts[which]);
      totals = Products::add(totals, bytes << 4, vld1q_s8(x.halves[0][which]));
      totals = Products::add(totals, bytes & -16, vld1q_s8(x.halves[1][which]));
      const float scale = scales[row.exponents[2 * pair + which]] * x.steps[which][0];
      sums[which] = vfmaq_n_f32(sums[which], vcvtq_f32_s32(totals), scale);
    };
    for (int64_t pair = 0; pair < table.groups / 2; ++pair) add(pair, 0), add(pair, 1);
    if (table.groups % 2) add(table.groups / 2, 0);
    out[index] = vaddvq_f32(sums[0] + sums[1]);
  }
}

AQLM_DOTPROD __attribute__((flatten)) void score_dotprod(const ByteTable& table,
                                                         const RoundedPair* pairs,
                                                         Range rows, float* out) {
  score_neon<DotProducts>(table, pairs, rows, out);
}
#else
void score_portable(const ByteTable& table, const RoundedPair* pairs, Range rows,
                    float* out) {
  const Scales& scales = scales_of(table);
  for (int64_t index = rows.first; index < rows.end; ++index) {
    const Row row(table, index);
    out[index] = 0;
    for (int64_t group = 0; group < table.groups; ++group) {
      const RoundedPair& x = pairs[group / 2];
      int32_t total = x.starts[group % 2][0];
      for (int64_t i = 0; i < kHalf; ++i) {
        const int8_t both = row.nibbles[group * kHalf + i];
        total += static_cast<int8_t>((both & 15) << 4) * x.halves[0][group % 2][i] +
                 (both & -16) * x.halves[1][group % 2][i];
      }
      out[index] += total * x.steps[group % 2][0] * scales[row.exponents[group]];
    }
  }
}
#endif

#if defined(__x86_64__)
AQLM_WIDE AQLM_INLINE __m256i load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(from));
}

// vpmaddubsw wants its nibbles unsigned, so they are read 8 too large.
AQLM_WIDE AQLM_INLINE __m256 add_pair(__m256i bytes, const RoundedPair& x,
                                      __m256 scales, __m256 sums) {
  const __m256i nibble = _mm256_set1_epi8(15), biased = bytes ^ _mm256_set1_epi8(-120);
  const __m256i products = _mm256_add_epi16(
      _mm256_maddubs_epi16(biased & nibble, load32(x.halves[0])),
      _mm256_maddubs_epi16(_mm256_srli_epi16(biased, 4) & nibble, load32(x.halves[1])));
  const __m256i totals = _mm256_add_epi32(
      _mm256_madd_epi16(products, _mm256_set1_epi16(16)), load32(x.starts));
  return _mm256_fmadd_ps(_mm256_cvtepi32_ps(totals),
                         scales * _mm256_load_ps(x.steps[0]), sums);
}

AQLM_WIDE void score_avx2(const ByteTable& table, const RoundedPair* pairs, Range rows,
                          float* out) {
  const Scales& scales = scales_of(table);
  const int64_t whole = table.groups / 2;
  // One core reads several streams from memory faster than it reads one.
  constexpr int kStreams = 4;
  const int64_t share = divide_up(rows.size(), kStreams);
  for (int64_t turn = 0; turn < share; ++turn) {
    const auto index = [&](int stream) {
      return std::min(rows.first + stream * share + turn, rows.end - 1);
    };
    const Row streams[] = {
        {table, index(0)}, {table, index(1)}, {table, index(2)}, {table, index(3)}};
    __m256 sums[kStreams] = {};
    for (int64_t pair = 0; pair < whole; ++pair) {
#pragma GCC unroll 4
      for (int s = 0; s < kStreams; ++s) {
        const int8_t* nibbles = &streams[s].nibbles[pair * kTableGroup];
        const uint8_t* exponents = &streams[s].exponents[2 * pair];
        asm("prefetcht0 1024(%0)" : : "r"(nibbles));  // It never faults.
        const __m256 both = _mm256_blend_ps(_mm256_set1_ps(scales[exponents[0]]),
                                            _mm256_set1_ps(scales[exponents[1]]), 0xf0);
        sums[s] = add_pair(load32(nibbles), pairs[pair], both, sums[s]);
      }
    }
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s) {
      if (table.groups % 2) {
        const auto* last =
            reinterpret_cast<const __m128i*>(&streams[s].nibbles[whole * kTableGroup]);
        sums[s] =
            add_pair(_mm256_broadcastsi128_si256(_mm_loadu_si128(last)), pairs[whole],
                     _mm256_set1_ps(scales[streams[s].exponents[2 * whole]]), sums[s]);
      }
      const __m128 half =
          _mm256_castps256_ps128(sums[s]) + _mm256_extractf128_ps(sums[s], 1);
      const __m128 quarter = half + _mm_movehl_ps(half, half);
      out[index(s)] = quarter[0] + quarter[1];
    }
  }
}
#endif

}  // namespace

void round_input(const ByteTable& table, const float* x, RoundedPair* pairs) {
  const int32_t left_out = avx2_kernels() ? 8 - 128 : 8;
  for (int64_t group = 0; group < 2 * pairs_of(table); ++group, x += kTableGroup) {
    RoundedPair& pair = pairs[group / 2];
    float peak = 1e-30f;
    for (int64_t i = 0; i < kTableGroup; ++i) peak = std::max(peak, std::abs(x[i]));
    const float factor = INT8_MAX / peak;
    int32_t total = 0;
    for (int64_t i = 0; i < kTableGroup; ++i) {
      // Adding this leaves the nearest integer in the low bits.
      const int8_t value = bit_cast<uint32_t>(x[i] * factor + 0x1.8p23f);
      pair.halves[i / kHalf][group % 2][i % kHalf] = value;
      total += value;
    }
    std::fill_n(pair.starts[group % 2], 4, 0);
    pair.starts[group % 2][0] = left_out * total;
    std::fill_n(pair.steps[group % 2], 4, peak / INT8_MAX);
  }
}

void score(const ByteTable& table, const RoundedPair* pairs, Range rows, float* out) {
#if defined(__aarch64__)
  dotprod_kernels() ? score_dotprod(table, pairs, rows, out)
                    : score_neon<WideningProducts>(table, pairs, rows, out);
#else
#if defined(__x86_64__)
  if (avx2_kernels()) return score_avx2(table, pairs, rows, out);
#endif
  score_portable(table, pairs, rows, out);
#endif
}

}  // namespace aqlm::decoder

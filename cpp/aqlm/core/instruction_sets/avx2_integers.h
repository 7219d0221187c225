// The integer products of kernels/integers.h on x86-64. Only avx2.cpp may include this.
#pragma once

#include "core/instruction_sets/avx2.h"
#include "core/instruction_sets/avx512.h"
#include "core/integers.h"

namespace aqlm {

// x86 multiplies unsigned bytes by signed ones. So the weights are stored 128 too
// large, and each sum starts below zero to make up for it.
struct OffsetBytes : Avx2 {
 protected:
  // A *run* is the eight of sixteen features that Avx2Bytes adds in one 16-bit lane:
  // the first two of every four, or the last two.
  static constexpr float kUnlimited = 1e9f;

  // The order is [four features][row][feature of the four].
  static void pack(const Unpacked& from, float longest_run, Panel& to) {
    __m256i measured[kBlockRows / kLanes];
#pragma GCC unroll 4
    for (int row = 0; row < kBlockRows; row += kLanes) {
      measured[row / kLanes] = measure(from, row, longest_run, to);
    }
#pragma GCC unroll 4
    for (int row = 0; row < kBlockRows; row += kLanes) {
      const __m256i both = measured[row / kLanes];
      const __m256i factors[] = {
          _mm256_shuffle_epi32(both, 0x00), _mm256_shuffle_epi32(both, 0x55),
          _mm256_shuffle_epi32(both, 0xaa), _mm256_shuffle_epi32(both, 0xff)};
#pragma GCC unroll 2
      for (int octet = 0; octet < kSpanOctets; ++octet) {
        const auto bytes = [&](int i) {
          return _mm256_castsi256_ps(
              _mm256_set1_epi8(-128) ^
              _mm256_packs_epi16(
                  _mm256_mulhrs_epi16(two_rows(from, octet, row + i), factors[i]),
                  _mm256_mulhrs_epi16(two_rows(from, octet, row + i + 1),
                                      factors[i + 1])));
        };
        const Vector a = bytes(0), b = bytes(2);
        int8_t* first = &to.weights[(2 * octet * kBlockRows + row) * 4];
        store32(first, _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88)));
        store32(first + 4 * kBlockRows,
                _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd)));
      }
    }
  }

  // Rounds 32 inputs, and returns the sums of their pairs times -128, modulo 2^16.
  static __m256i round_32(const float* x, float factor, int8_t* to) {
    const __m256i bytes = _mm256_permutevar8x32_epi32(
        _mm256_packs_epi16(round_slice(x, factor), round_slice(x + 16, factor)),
        _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    store32(to, bytes);
    return _mm256_sub_epi16(__m256i{},
                            _mm256_maddubs_epi16(_mm256_set1_epi8(-128), bytes));
  }

 private:
  static void store32(void* to, __m256i value) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), value);
  }

  // An octet of rows `row` and `row + 4`.
  static __m256i two_rows(const Unpacked& from, int octet, int row) {
    return load32(from.weights[octet][Unpacked::place(row)]);
  }

  // Afterwards register i has the i-th four bytes of each of the eight rows.
  static void transpose_rows(__m256i (&rows)[4]) {
    const __m256i a = _mm256_unpacklo_epi32(rows[0], rows[1]);
    const __m256i b = _mm256_unpacklo_epi32(rows[2], rows[3]);
    const __m256i c = _mm256_unpackhi_epi32(rows[0], rows[1]);
    const __m256i d = _mm256_unpackhi_epi32(rows[2], rows[3]);
    rows[0] = _mm256_unpacklo_epi64(a, b), rows[1] = _mm256_unpackhi_epi64(a, b);
    rows[2] = _mm256_unpacklo_epi64(c, d), rows[3] = _mm256_unpackhi_epi64(c, d);
  }

  // Returns, twice in each lane, the largest factor that keeps a row's weights within
  // 127 and its runs within their length. It is in units of 2^-15.
  __attribute__((always_inline)) static __m256i measure(const Unpacked& from, int row,
                                                        float longest_run, Panel& to) {
    __m256i peaks[4] = {}, runs[4] = {}, squares[4] = {};
#pragma GCC unroll 1
    for (int octet = 0; octet < kSpanOctets; octet += 2) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const __m256i a = two_rows(from, octet, row + i);
        const __m256i b = two_rows(from, octet + 1, row + i);
        const __m256i pairs =
            _mm256_add_epi32(_mm256_madd_epi16(a, a), _mm256_madd_epi16(b, b));
        peaks[i] = _mm256_max_epi16(
            peaks[i], _mm256_max_epi16(_mm256_abs_epi16(a), _mm256_abs_epi16(b)));
        runs[i] = _mm256_max_epi32(
            runs[i], _mm256_add_epi32(pairs, _mm256_shuffle_epi32(pairs, 0x4e)));
        squares[i] = _mm256_add_epi32(squares[i], pairs);
      }
    }
    transpose_rows(peaks), transpose_rows(runs), transpose_rows(squares);
    Vector total = {};
    __m256i peak = _mm256_set1_epi16(INT8_MAX + 1);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      total += _mm256_cvtepi32_ps(squares[i]);
      peak = _mm256_max_epi16(peak, peaks[i]);
    }
    peak = _mm256_srli_epi32(_mm256_max_epi16(peak, _mm256_slli_epi32(peak, 16)), 16);
    const Vector run =
        _mm256_sqrt_ps(_mm256_cvtepi32_ps(_mm256_max_epi32(runs[0], runs[1])));
    const Vector least_step = max(_mm256_cvtepi32_ps(peak) * splat(1.0f / INT8_MAX),
                                  run * splat(1 / longest_run));
    const __m256i factor = _mm256_cvttps_epi32(splat(0x1p15f) / least_step);
    store(&to.steps[row], splat(0x1p15f) / _mm256_cvtepi32_ps(factor));
    store(&to.squares[row], total);
    return factor | _mm256_slli_epi32(factor, 16);
  }
};

// vpmaddubsw adds two products of bytes in 16 bits, and widening those takes as long
// again. So a whole run is added in 16 bits first. That may wrap around on the way, but
// by Cauchy and Schwarz its end fits if the lengths of the two runs do.
struct Avx2Bytes : OffsetBytes {
  static constexpr int kTokens = 4;
  static constexpr double kCyclesPerOctet = 0.24;

  static void pack(const Unpacked& from, Panel& to) {
    OffsetBytes::pack(from, kWeightRun - kRounding, to);
  }

  // vpmaddubsw also saturates, unless each pair of inputs sums to at most 128.
  static float round(const float* x, float peak, RoundedInputs& to) {
    Vector pairs = {}, runs = {};
#pragma GCC unroll 2
    for (int i = 0; i < kSpan; i += 16) {
      const Vector a = load(&x[i]), b = load(&x[i + kLanes]);
      const Vector even = _mm256_shuffle_ps(a, b, 0x88),
                   odd = _mm256_shuffle_ps(a, b, 0xdd);
      Vector squares = multiply_add(even, even, odd * odd);
      squares += _mm256_permute_ps(squares, 0x4e);
      runs = max(runs, squares + _mm256_permute2f128_ps(squares, squares, 1));
      pairs = max(pairs, abs(even + odd));
    }
    const float step = std::max(std::max(peak, largest(pairs)) / INT8_MAX,
                                std::sqrt(largest(runs)) / (kInputRun - kRounding));
    for (int i = 0; i < kSpan; i += 32) {
      __m256i starts = round_32(&x[i], 1 / step, &to.values[i]);
      starts = _mm256_add_epi16(starts, _mm256_shuffle_epi32(starts, 0x4e));
      starts = _mm256_add_epi16(starts, _mm256_shuffle_epi32(starts, 0xb1));
      to.starts[i / 16] = _mm256_extract_epi32(starts, 0);
      to.starts[i / 16 + 1] = _mm256_extract_epi32(starts, 4);
    }
    return step;
  }

  __attribute__((noinline, flatten)) static void multiply(PanelProduct job) {
    for (int64_t token = 0; token < job.tokens; token += kTokens) {
      for (int row = 0; row < kBlockRows; row += 2 * kLanes) {
        __m256i totals[kTokens][2] = {};
        const RoundedInputs* inputs = &job.inputs[token];
        const int8_t* weights = &job.panel.weights[4 * row];
#pragma GCC unroll 1
        for (int64_t run = 0; run < job.features >> 4;
             ++run, weights += 16 * kBlockRows) {
          add_sixteen(weights, inputs, run, totals);
        }
#pragma GCC unroll 8
        for (int i = 0; i < 2 * kTokens; ++i) {
          const int t = i / 2, eight = row + i % 2 * kLanes;
          float* sums = &job.sums[(token + t) * kBlockRows + eight];
          const Vector steps = load(&job.panel.steps[eight]) * splat(inputs[t].step);
          store(sums,
                multiply_add(_mm256_cvtepi32_ps(totals[t][i % 2]), steps, load(sums)));
        }
      }
    }
  }

 private:
  static constexpr float kWeightRun = 200, kInputRun = 163;
  static_assert(kWeightRun * kInputRun <= INT16_MAX);
  static constexpr float kRounding = 1.5f;  // It may lengthen a run by the root of 2.

  static __m256i four(const void* bytes) {
    return _mm256_broadcastd_epi32(_mm_loadu_si32(bytes));
  }

  // Compilers would copy the sums from register to register, and reorder these four.
  static void add_products(__m256i upper_sum, __m256i lower_sum,
                           const __m256i (&rows)[2], __m256i x, __m256i (&sums)[2]) {
    __m256i first;
    asm volatile(
        "vpmaddubsw %[x], %[upper], %[first]\n"
        "vpmaddubsw %[x], %[lower], %[x]\n"
        "vpaddw %[first], %[a], %[first]\n"
        "vpaddw %[x], %[b], %[x]\n"
        : [first] "=&x"(first), [x] "+&x"(x)
        : [upper] "x"(rows[0]), [lower] "x"(rows[1]), [a] "x"(upper_sum),
          [b] "x"(lower_sum));
    sums[0] = first, sums[1] = x;
  }

  // begin: bytes
  // Sixteen features of sixteen rows, for each token. A lane of `totals` is a row.
  static void add_sixteen(const int8_t* weights, const RoundedInputs* inputs,
                          int64_t run, __m256i (&totals)[kTokens][2]) {
    __m256i sums[kTokens][2];  // In 16 bits.
#pragma GCC unroll 4
    for (int i = 0; i < 16; i += 4, weights += 4 * kBlockRows) {
      const __m256i rows[] = {load32(weights), load32(weights + 32)};
#pragma GCC unroll 4
      for (int t = 0; t < kTokens; ++t) {
        if (i == 0) sums[t][0] = sums[t][1] = four(&inputs[t].starts[run]);
        add_products(sums[t][0], sums[t][1], rows,
                     four(&inputs[t].values[16 * run + i]), sums[t]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kTokens; ++i) {
      const __m256i wide = _mm256_madd_epi16(sums[i / 2][i % 2], _mm256_set1_epi16(1));
      totals[i / 2][i % 2] = _mm256_add_epi32(totals[i / 2][i % 2], wide);
    }
  }
  // end: bytes
};

struct VnniBytes : OffsetBytes {
  static constexpr int kTokens = avx512::kPanelTokens;
  static constexpr double kCyclesPerOctet = 0.08;
  static constexpr auto multiply = avx512::multiply_panel;

  static void pack(const Unpacked& from, Panel& to) {
    OffsetBytes::pack(from, kUnlimited, to);
  }

  static float round(const float* x, float peak, RoundedInputs& to) {
    __m256i starts = {};
    for (int i = 0; i < kSpan; i += 32) {
      const __m256i pairs = round_32(&x[i], INT8_MAX / peak, &to.values[i]);
      starts = _mm256_add_epi32(starts, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    }
    to.starts[0] = static_cast<int32_t>(sum(_mm256_cvtepi32_ps(starts)));
    return peak / INT8_MAX;
  }
};

}  // namespace aqlm

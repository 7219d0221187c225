// The integer products of kernels/integers.h on x86-64. Only avx2.cpp may include this.
#pragma once

#include "core/instruction_sets/avx2.h"
#include "core/instruction_sets/avx512.h"
#include "core/integers.h"

namespace aqlm {

struct Avx2Product : Avx2 {
 protected:
  // An octet of rows `row` and `row + 4`. Unpacking works within each half of a
  // register, and leaves eight rows that were loaded so in their order.
  static __m256i two_rows(const Unpacked& from, int octet, int row) {
    return _mm256_loadu2_m128i(
        reinterpret_cast<const __m128i*>(from.weights[octet][row + 4]),
        reinterpret_cast<const __m128i*>(from.weights[octet][row]));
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

  static void store32(void* to, __m256i value) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), value);
  }
};

// AVX2's product of bytes saturates. Working around that costs as much as multiplying
// 16-bit words does, and words need no second rounding.
struct Avx2Words : Avx2Product {
  using Integer = int16_t;
  static constexpr int kTokens = 4;
  static constexpr double kCyclesPerOctet = 0.27;
  static constexpr float kLargestInput = INT32_MAX / kSpan / kLargestSum;

  static void round(const float* x, float factor, RoundedInputs<Integer>& to) {
    round_to_words(x, kSpan, factor, to.values);
  }

  // The order is [pair of features][row][feature in the pair].
  static void pack(const Unpacked& from, Panel<Integer>& to) {
    for (int octet = 0; octet < kSpanOctets; ++octet) {
      for (int row = 0; row < kBlockRows; row += kLanes) {
        __m256i rows[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) rows[i] = two_rows(from, octet, row + i);
        transpose_rows(rows);
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          store32(&to.weights[((4 * octet + i) * kBlockRows + row) * 2], rows[i]);
        }
      }
    }
    std::fill_n(to.steps, kBlockRows, 1.0f);
    std::fill_n(to.squares, kBlockRows, 1.0f * kSpan * kLargestSum * kLargestSum);
  }

  __attribute__((noinline, flatten)) static void multiply(
      const PanelProduct<Integer>& job) {
    for (int64_t token = 0; token < job.tokens; token += kTokens) {
      for (int row = 0; row < kBlockRows; row += 2 * kLanes) {
        multiply_tile(&job.panel.weights[2 * row], &job.inputs[token], 4 * job.octets,
                      &job.sums[token * kBlockRows + row]);
      }
    }
  }

 private:
  // One vpmaddwd makes sixteen products, and adds them in pairs. Compilers would copy
  // the totals from register to register, and this order is a tenth quicker on Zen 3.
  static void add_products(__m256i (&totals)[2], const __m256i (&rows)[2], __m256i x) {
    __m256i first;
    asm("vpmaddwd %[x], %[upper], %[first]\n"
        "vpmaddwd %[x], %[lower], %[x]\n"
        "vpaddd %[first], %[a], %[a]\n"
        "vpaddd %[x], %[b], %[b]\n"
        : [a] "+x"(totals[0]), [b] "+x"(totals[1]), [first] "=&x"(first), [x] "+&x"(x)
        : [upper] "x"(rows[0]), [lower] "x"(rows[1]));
  }

  // begin: words
  // Sixteen rows times four tokens, whose totals fill eight registers.
  static void multiply_tile(const int16_t* weights,
                            const RoundedInputs<int16_t>* inputs, int64_t pairs,
                            float* sums) {
    __m256i totals[kTokens][2] = {};
#pragma GCC unroll 4
    for (int64_t pair = 0; pair < pairs; ++pair, weights += 2 * kBlockRows) {
      const __m256i rows[] = {load32(weights), load32(weights + 16)};
#pragma GCC unroll 4
      for (int t = 0; t < kTokens; ++t) {
        const __m256i x =
            _mm256_broadcastd_epi32(_mm_loadu_si32(&inputs[t].values[2 * pair]));
        add_products(totals[t], rows, x);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kTokens; ++i) {
      float* eight = &sums[i / 2 * kBlockRows + i % 2 * kLanes];
      store(eight, multiply_add(_mm256_cvtepi32_ps(totals[i / 2][i % 2]),
                                splat(inputs[i / 2].step), load(eight)));
    }
  }
  // end: words
};

// VNNI multiplies unsigned bytes by signed ones. The weights are stored 128 too large,
// and each dot product starts below zero to make up for it.
struct VnniBytes : Avx2Product {
  using Integer = int8_t;
  static constexpr int kTokens = avx512::kPanelTokens;
  static constexpr double kCyclesPerOctet = 0.08;
  static constexpr float kLargestInput = INT8_MAX;
  static constexpr auto multiply = avx512::multiply_panel;

  static void round(const float* x, float factor, RoundedInputs<Integer>& to) {
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    __m256i totals = {};
    for (int i = 0; i < kSpan; i += 32) {
      const __m256i first = round_slice(&x[i], factor);
      const __m256i second = round_slice(&x[i + 16], factor);
      totals = _mm256_add_epi16(totals, _mm256_add_epi16(first, second));
      store32(&to.values[i],
              _mm256_permutevar8x32_epi32(_mm256_packs_epi16(first, second), order));
    }
    to.start = static_cast<int32_t>(
        sum(_mm256_cvtepi32_ps(_mm256_madd_epi16(totals, _mm256_set1_epi16(-128)))));
  }

  // The order is [four features][row][feature of the four].
  static void pack(const Unpacked& from, Panel<Integer>& to) {
    for (int row = 0; row < kBlockRows; row += kLanes) {
      const __m256i both = measure(from, row, to);
      const __m256i factors[] = {
          _mm256_shuffle_epi32(both, 0x00), _mm256_shuffle_epi32(both, 0x55),
          _mm256_shuffle_epi32(both, 0xaa), _mm256_shuffle_epi32(both, 0xff)};
      for (int octet = 0; octet < kSpanOctets; ++octet) {
        __m256i rows[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          rows[i] = _mm256_mulhrs_epi16(two_rows(from, octet, row + i), factors[i]);
        }
        const __m256i offset = _mm256_set1_epi8(-128);
        const Vector a =
            _mm256_castsi256_ps(_mm256_packs_epi16(rows[0], rows[1]) ^ offset);
        const Vector b =
            _mm256_castsi256_ps(_mm256_packs_epi16(rows[2], rows[3]) ^ offset);
        Integer* first = &to.weights[(2 * octet * kBlockRows + row) * 4];
        store32(first, _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0x88)));
        store32(first + 4 * kBlockRows,
                _mm256_castps_si256(_mm256_shuffle_ps(a, b, 0xdd)));
      }
    }
  }

 private:
  // Returns, twice in each lane, what takes a row's peak to 127 in units of 2^-15.
  static __m256i measure(const Unpacked& from, int row, Panel<Integer>& to) {
    __m256i peaks[4] = {}, squares[4] = {};
    for (int octet = 0; octet < kSpanOctets; ++octet) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const __m256i weights = two_rows(from, octet, row + i);
        peaks[i] = _mm256_max_epi16(peaks[i], _mm256_abs_epi16(weights));
        squares[i] = _mm256_add_epi32(squares[i], _mm256_madd_epi16(weights, weights));
      }
    }
    transpose_rows(peaks), transpose_rows(squares);
    Vector total = {};
    __m256i peak = _mm256_set1_epi16(INT8_MAX + 1);
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      total += _mm256_cvtepi32_ps(squares[i]);
      peak = _mm256_max_epi16(peak, peaks[i]);
    }
    peak = _mm256_srli_epi32(_mm256_max_epi16(peak, _mm256_slli_epi32(peak, 16)), 16);
    const __m256i factor =
        _mm256_cvttps_epi32(splat(INT8_MAX * 0x1p15f) / _mm256_cvtepi32_ps(peak));
    store(&to.steps[row], splat(0x1p15f) / _mm256_cvtepi32_ps(factor));
    store(&to.squares[row], total);
    return factor | _mm256_slli_epi32(factor, 16);
  }
};

}  // namespace aqlm

// The vector operations in AVX2. Only avx2.cpp may include this.
#pragma once

#include <immintrin.h>

#include "core/call.h"

namespace aqlm {

struct Avx2 {
  static constexpr bool kShufflesBytes = true;

  using Vector = __m256;
  using Words = int16_t __attribute__((vector_size(32), may_alias));

  static Vector splat(float value) { return _mm256_set1_ps(value); }
  static Vector load(const float* from) { return _mm256_loadu_ps(from); }
  static Vector load(const Float16* from) { return _mm256_cvtph_ps(load16(from)); }
  static Vector load(const BFloat16* from) {
    return _mm256_castsi256_ps(
        _mm256_slli_epi32(_mm256_cvtepu16_epi32(load16(from)), 16));
  }
  static void store(float* to, Vector vector) { _mm256_storeu_ps(to, vector); }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }
  static float sum(Vector vector) {
    const __m128 half =
        _mm256_castps256_ps128(vector) + _mm256_extractf128_ps(vector, 1);
    return (half[0] + half[1]) + (half[2] + half[3]);
  }

  static Vector min(Vector a, Vector b) { return _mm256_min_ps(a, b); }
  static Vector max(Vector a, Vector b) { return _mm256_max_ps(a, b); }
  static Vector abs(Vector vector) { return _mm256_andnot_ps(splat(-0.0f), vector); }
  static float largest(Vector vector) {
    vector = max(vector, _mm256_permute2f128_ps(vector, vector, 1));
    vector = max(vector, _mm256_permute_ps(vector, 0x4e));
    return _mm256_cvtss_f32(max(vector, _mm256_permute_ps(vector, 0xb1)));
  }

  // Multiplies by the 8 × 8 Hadamard matrix, in three rounds of sums and differences.
  static Vector hadamard(Vector v) {
    v = multiply_add(v, Vector{1, -1, 1, -1, 1, -1, 1, -1}, _mm256_permute_ps(v, 0xb1));
    v = multiply_add(v, Vector{1, 1, -1, -1, 1, 1, -1, -1}, _mm256_permute_ps(v, 0x4e));
    return multiply_add(v, Vector{1, 1, 1, 1, -1, -1, -1, -1},
                        _mm256_permute2f128_ps(v, v, 1));
  }

  // to[row] = codes[row] * factor + start, for a block of rows.
  static void widen_codes(const uint8_t* codes, int16_t factor, int16_t start,
                          uint16_t* to) {
    for (int row = 0; row < kBlockRows; row += 16) {
      const __m256i wide = _mm256_cvtepu8_epi16(load16(&codes[row]));
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(&to[row]),
          _mm256_add_epi16(_mm256_mullo_epi16(wide, _mm256_set1_epi16(factor)),
                           _mm256_set1_epi16(start)));
    }
  }

  // `count` is a multiple of 16.
  static void round_to_words(const float* from, int64_t count, float factor,
                             int16_t* to) {
    for (int64_t i = 0; i < count; i += 16) {
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(&to[i]),
          _mm256_permute4x64_epi64(round_slice(&from[i], factor), 0xd8));
    }
  }

  static void transpose(const float* from, int64_t from_stride, float* to,
                        int64_t to_stride) {
    for (int half = 0; half < kLanes; half += 4) {
      Vector rows[4];
      for (int i = 0; i < 4; ++i) {
        rows[i] = _mm256_loadu2_m128(&from[(i + 4) * from_stride + half],
                                     &from[i * from_stride + half]);
      }
      const Vector a = _mm256_unpacklo_ps(rows[0], rows[1]);
      const Vector b = _mm256_unpacklo_ps(rows[2], rows[3]);
      const Vector c = _mm256_unpackhi_ps(rows[0], rows[1]);
      const Vector d = _mm256_unpackhi_ps(rows[2], rows[3]);
      store(&to[half * to_stride], _mm256_shuffle_ps(a, b, 0x44));
      store(&to[(half + 1) * to_stride], _mm256_shuffle_ps(a, b, 0xee));
      store(&to[(half + 2) * to_stride], _mm256_shuffle_ps(c, d, 0x44));
      store(&to[(half + 3) * to_stride], _mm256_shuffle_ps(c, d, 0xee));
    }
  }

  static void add_lookups(const uint8_t* codes, const float* tables, float* sums) {
    add_lookups(codes, tables, sums, std::make_index_sequence<kTileColumns>());
  }

  // The largest magnitude in a table, or NaN if it holds one: as integers, the bits of
  // magnitudes keep their order, and NaNs come last.
  static float peak(const float* table) {
    const __m256i magnitude = _mm256_set1_epi32(0x7fffffff);
    __m256i peaks = _mm256_setzero_si256();
    for (int64_t code = 0; code < kByteCodes; code += kLanes) {
      peaks = _mm256_max_epi32(peaks, load32(&table[code]) & magnitude);
    }
    peaks = _mm256_max_epi32(peaks, _mm256_permute2x128_si256(peaks, peaks, 1));
    peaks = _mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0x4e));
    peaks = _mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0xb1));
    return _mm256_cvtss_f32(_mm256_castsi256_ps(peaks));
  }

  // Writes the table as sixteen slices of sixteen bytes. Within each quarter, a slice
  // is stored xor the one before it.
  static void round_table(const float* table, float factor, int8_t* bytes) {
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (int64_t code = 0; code < kByteCodes / 2; code += 64) {
      __m256i previous = _mm256_setzero_si256();
      for (int64_t slice = code; slice < code + 64; slice += 16) {
        const __m256i both = _mm256_permutevar8x32_epi32(
            _mm256_packs_epi16(round_slice(&table[slice], factor),
                               round_slice(&table[slice + 128], factor)),
            order);
        _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(&bytes[slice + 128]),
                             reinterpret_cast<__m128i*>(&bytes[slice]),
                             both ^ previous);
        previous = both;
      }
    }
  }

  // Adds unit * (the sum over a tile of weight * byte) to the sums of `blocks` blocks.
  __attribute__((noinline)) static void add_byte_lookups(const uint8_t* codes,
                                                         int64_t blocks,
                                                         const int8_t* tables,
                                                         const uint8_t* weights,
                                                         float unit, float* sums) {
    __m256i pairs[kTileColumns / 2];
    for (int i = 0; i < kTileColumns / 2; ++i) {
      pairs[i] = _mm256_set1_epi16(weights[2 * i] | weights[2 * i + 1] << 8);
    }
    int64_t block = 0;
    for (; block + 2 <= blocks; block += 2) {
      add_byte_blocks<2>(&codes[block * kBlockCodes], tables, pairs, unit,
                         &sums[block * kBlockRows]);
    }
    if (block < blocks) {
      add_byte_blocks<1>(&codes[block * kBlockCodes], tables, pairs, unit,
                         &sums[block * kBlockRows]);
    }
  }

 protected:
  static __m128i load16(const void* from) {
    return _mm_loadu_si128(static_cast<const __m128i*>(from));
  }
  static __m256i load32(const void* from) {
    return _mm256_loadu_si256(static_cast<const __m256i*>(from));
  }

  static __m256i round_slice(const float* from, float factor) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(load(from) * splat(factor)),
                              _mm256_cvtps_epi32(load(from + kLanes) * splat(factor)));
  }

  // Keeps the compiler from regrouping a chain of operations, which spills registers.
  static void settle(__m256i& value) { asm volatile("" : "+x"(value)); }

  // A prefetch never faults, so the address may lie past the end of the codes.
  static void prefetch_ahead(const uint8_t* codes) {
    asm("prefetcht0 2048(%0)" : : "r"(codes));
  }

  // begin: assembly
  // Four lookups in ten instructions. x86 can address the second byte of a register
  // (%h), so one shift unpacks four codes.
  template <size_t kSlot>
  static void add_four(const uint8_t* codes, const float* tables, float* sums) {
    uint64_t four, code;
    asm volatile(
        "movl %c[column](%[codes]), %k[four]\n"
        "movzbl %b[four], %k[code]\n"
        "vaddss %c[table](%[tables],%[code],4), %[a], %[a]\n"
        "movzbl %h[four], %k[code]\n"
        "vaddss %c[table](%[tables],%[code],4), %[b], %[b]\n"
        "shrl $16, %k[four]\n"
        "movzbl %b[four], %k[code]\n"
        "vaddss %c[table](%[tables],%[code],4), %[c], %[c]\n"
        "shrl $8, %k[four]\n"
        "vaddss %c[table](%[tables],%[four],4), %[d], %[d]\n"
        : [a] "+x"(sums[0]), [b] "+x"(sums[1]), [c] "+x"(sums[2]), [d] "+x"(sums[3]),
          [four] "=&Q"(four), [code] "=&R"(code)
        : [codes] "r"(codes), [column] "i"(kSlot * kBlockRows), [tables] "r"(tables),
          [table] "i"(kSlot * kByteCodes * sizeof(float))
        : "cc", "memory");
  }
  // end: assembly

  template <size_t... kSlots>
  __attribute__((noinline, flatten)) static void add_lookups(
      const uint8_t* codes, const float* tables, float* sums,
      std::index_sequence<kSlots...>) {
#pragma GCC unroll 1
    for (int64_t row = 0; row < kBlockRows; row += kLanes) {
      prefetch_ahead(&codes[row * kTileColumns]);
      prefetch_ahead(&codes[row * kTileColumns + kLineBytes]);
      float p[kLanes] = {};  // Partial sums.
      ((add_four<kSlots>(&codes[row], tables, p),
        add_four<kSlots>(&codes[row + 4], tables, p + 4)),
       ...);
      store(&sums[row], load(&sums[row]) + _mm256_setr_ps(p[0], p[1], p[2], p[3], p[4],
                                                          p[5], p[6], p[7]));
    }
  }

  // begin: shuffle
  // Looks 32 codes up in a table of 256 bytes, for each of kBlocks blocks. A shuffle
  // reads only sixteen bytes, but gives zero for a negative index. So subtracting 16
  // each round lets through the slices up to the code's own, and as each is stored xor
  // the one before, all but that one cancel. The table's quarters go side by side.
  template <int kBlocks>
  static void look_up(const uint8_t* codes, const int8_t* table, __m256i* values) {
    __m256i index[kBlocks], found[kBlocks][4] = {};
    for (int b = 0; b < kBlocks; ++b) {
      index[b] = load32(&codes[b * kBlockCodes]) & _mm256_set1_epi8(63);
    }
#pragma GCC unroll 16
    for (int step = 0; step < 16; ++step) {
      const int slice = step / 4, quarter = step % 4;
      const __m256i bytes =
          _mm256_broadcastsi128_si256(load16(&table[64 * quarter + 16 * slice]));
      for (int b = 0; b < kBlocks; ++b) {
        if (slice > 0 && quarter == 0) {
          index[b] = _mm256_sub_epi8(index[b], _mm256_set1_epi8(16));
        }
        found[b][quarter] ^= _mm256_shuffle_epi8(bytes, index[b]);
        settle(index[b]), settle(found[b][quarter]);
      }
    }
    for (int b = 0; b < kBlocks; ++b) {  // A code's top two bits pick the quarter.
      const __m256i bit7 = load32(&codes[b * kBlockCodes]);
      const __m256i bit6 = _mm256_add_epi8(bit7, bit7);
      values[b] =
          _mm256_blendv_epi8(_mm256_blendv_epi8(found[b][0], found[b][1], bit6),
                             _mm256_blendv_epi8(found[b][2], found[b][3], bit6), bit7);
    }
  }
  // end: shuffle

  template <int kBlocks>
  __attribute__((flatten)) static void add_byte_blocks(const uint8_t* codes,
                                                       const int8_t* tables,
                                                       const __m256i* weights,
                                                       float unit, float* sums) {
    __m256i first[kBlocks] = {}, second[kBlocks] = {};
#pragma GCC unroll 1
    for (int64_t slot = 0; slot < kTileColumns; slot += 2) {
      __m256i even[kBlocks], odd[kBlocks];
      look_up<kBlocks>(&codes[slot * kBlockRows], &tables[slot * kByteCodes], even);
      look_up<kBlocks>(&codes[(slot + 1) * kBlockRows],
                       &tables[(slot + 1) * kByteCodes], odd);
      for (int b = 0; b < kBlocks; ++b) {
        prefetch_ahead(&codes[b * kBlockCodes + slot * kBlockRows]);
        add_weighted(weights[slot / 2], even[b], odd[b], first[b], second[b]);
      }
    }
    for (int b = 0; b < kBlocks; ++b) {
      add_block(first[b], second[b], unit, &sums[b * kBlockRows]);
    }
  }

  // Adds two columns of bytes, times their pair of weights, to a block's 16-bit totals.
  // Unpacking works within each half of a register: `first` has rows 0-7 and 16-23.
  static void add_weighted(__m256i weights, __m256i even, __m256i odd, __m256i& first,
                           __m256i& second) {
    first = _mm256_add_epi16(
        first, _mm256_maddubs_epi16(weights, _mm256_unpacklo_epi8(even, odd)));
    second = _mm256_add_epi16(
        second, _mm256_maddubs_epi16(weights, _mm256_unpackhi_epi8(even, odd)));
  }

  static void add_block(__m256i first, __m256i second, float unit, float* sums) {
    add_totals(_mm256_castsi256_si128(first), unit, &sums[0]);
    add_totals(_mm256_castsi256_si128(second), unit, &sums[8]);
    add_totals(_mm256_extracti128_si256(first, 1), unit, &sums[16]);
    add_totals(_mm256_extracti128_si256(second, 1), unit, &sums[24]);
  }

  static void add_totals(__m128i totals, float unit, float* sums) {
    const Vector wide = _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(totals));
    store(sums, multiply_add(wide, splat(unit), load(sums)));
  }
};

}  // namespace aqlm

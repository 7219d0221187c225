// What kernels/nibbles.h needs, in AVX2. Only avx2.cpp may include this.
#pragma once

#include "core/instruction_sets/avx2.h"
#include "core/narrow.h"

namespace aqlm {

struct Avx2Nibbles : Avx2 {
  static constexpr int kTokensTogether = 4;
  static constexpr int kTilesTogether = 1;
  static constexpr double kCyclesPerByte = 0.115;

  // Rounds products[code][group] * factor + shift, and stores eight groups' tables.
  static void round_nibble_tables(const float* products, Vector factor, Vector shift,
                                  int8_t* tables, int64_t stride) {
    const __m256i by_group = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    __m256i fours[4];  // Each word holds four codes of one group.
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      __m256i rounded[4];
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) {
        rounded[j] = _mm256_cvtps_epi32(
            multiply_add(load(&products[(4 * i + j) * kChunkGroups]), factor, shift));
      }
      fours[i] = _mm256_shuffle_epi8(
          _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]),
                             _mm256_packs_epi32(rounded[2], rounded[3])),
          by_group);
    }
    const __m256i a = _mm256_unpacklo_epi32(fours[0], fours[1]);
    const __m256i b = _mm256_unpacklo_epi32(fours[2], fours[3]);
    const __m256i c = _mm256_unpackhi_epi32(fours[0], fours[1]);
    const __m256i d = _mm256_unpackhi_epi32(fours[2], fours[3]);
    const __m256i both[] = {_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b),
                            _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)};
#pragma GCC unroll 4
    for (int group = 0; group < 4; ++group) {
      _mm256_storeu2_m128i(reinterpret_cast<__m128i*>(&tables[(group + 4) * stride]),
                           reinterpret_cast<__m128i*>(&tables[group * stride]),
                           both[group]);
    }
  }

  static void add_nibble_lookups(const NibbleTile& tile, int64_t tokens) {
    if (tokens == kTokensTogether) return add_tokens<kTokensTogether>(tile);
    for (int64_t token = 0; token < tokens; ++token) add_tokens<1>(tile.from(token));
  }

 private:
  // begin: nibbles
  // One column's two tables, and the weights that stand for their scales.
  struct alignas(32) Column {
    __m128i low, high;
    __m256i weights;
  };

  // 32 bytes hold two codes for each of 32 rows.
  static void add_column(__m256i bytes, const Column& tables, __m256i* totals) {
    const __m256i low = bytes & _mm256_set1_epi8(15);
    const __m256i high = _mm256_srli_epi16(bytes, 4) & _mm256_set1_epi8(15);
    add_weighted(tables.weights,
                 _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(tables.low), low),
                 _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(tables.high), high),
                 totals[0], totals[1]);
  }
  // end: nibbles

  template <int kTokens>
  __attribute__((noinline, flatten)) static void add_tokens(const NibbleTile& tile) {
    // Copied side by side, so that one register addresses them all.
    Column columns[kTileColumns][kTokens];
    for (int t = 0; t < kTokens; ++t) {
      const RoundedTables& from = tile.tables[t];
      for (int slot = 0; slot < kTileColumns; ++slot) {
        const int64_t at = tile.column + slot;
        columns[slot][t] = {
            load16(&from.entries[0][at * kNibbleCodes]),
            load16(&from.entries[1][at * kNibbleCodes]),
            _mm256_set1_epi16(from.weights[0][at] | from.weights[1][at] << 8)};
      }
    }
    const int64_t rows = tile.blocks * kBlockRows;
    const uint8_t* codes = tile.codes;
    for (int64_t row = 0; row < rows; row += kBlockRows, codes += kBlockCodes) {
      __m256i totals[kTokens][2] = {};
      asm("" : : "r"(columns) : "memory");  // Or the tables are hoisted, and spilled.
#pragma GCC unroll 8
      for (int line = 0; line < kTileColumns; line += 2) {
        prefetch_ahead(&codes[line * kBlockRows]);
#pragma GCC unroll 2
        for (int slot = line; slot < line + 2; ++slot) {
          const __m256i bytes = load32(&codes[slot * kBlockRows]);
#pragma GCC unroll 4
          for (int t = 0; t < kTokens; ++t) {
            add_column(bytes, columns[slot][t], totals[t]);
            settle(totals[t][0]), settle(totals[t][1]);
          }
        }
      }
#pragma GCC unroll 4
      for (int t = 0; t < kTokens; ++t) {
        add_block(totals[t][0], totals[t][1], tile.tables[t].unit,
                  &tile.sums[t * rows + row]);
      }
    }
  }
};

}  // namespace aqlm

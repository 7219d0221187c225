// The kernels for 64-bit Arm, where every CPU has NEON.
#include "core/call.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#include "core/instruction_sets/neon_integers.h"
#include "core/instruction_sets/portable.h"
#include "core/kernels/all.h"

namespace aqlm {
namespace {

struct Neon : Portable {
  static constexpr bool kShufflesBytes = true;

  static Vector load(const float* from) { return Portable::load(from); }
  static Vector load(const Float16* from) {
    const float16x8_t halves = vreinterpretq_f16_u16(vld1q_u16(&from->bits));
    return {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
  }
  static Vector load(const BFloat16* from) {
    const uint16x8_t bits = vld1q_u16(&from->bits);
    return {vreinterpretq_f32_u32(vshll_n_u16(vget_low_u16(bits), 16)),
            vreinterpretq_f32_u32(vshll_high_n_u16(bits, 16))};
  }
  static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return {vfmaq_f32(sum.low, a.low, b.low), vfmaq_f32(sum.high, a.high, b.high)};
  }

  // The largest magnitude in a table, or NaN if it holds one.
  static float peak(const float* table) {
    float32x4_t peaks[4] = {};
    for (int64_t code = 0; code < kByteCodes; code += 16) {
      for (int v = 0; v < 4; ++v) {
        peaks[v] = vmaxq_f32(peaks[v], vabsq_f32(vld1q_f32(&table[code + 4 * v])));
      }
    }
    return vmaxvq_f32(
        vmaxq_f32(vmaxq_f32(peaks[0], peaks[1]), vmaxq_f32(peaks[2], peaks[3])));
  }

  static void round_table(const float* table, float factor, int8_t* bytes) {
    const auto four = [&](int64_t code) {
      return vqmovn_s32(vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(&table[code]), factor)));
    };
    for (int64_t code = 0; code < kByteCodes; code += 8) {
      vst1_s8(&bytes[code], vqmovn_s16(vcombine_s16(four(code), four(code + 4))));
    }
  }

  // begin: tbl
  // One instruction looks sixteen codes up in 64 bytes, and passes over a code that
  // lies outside them. Four of them cover a table.
  static int8x16_t look_up(const int8x16x4_t (&quarters)[4], uint8x16_t codes) {
    int8x16_t values = vqtbl4q_s8(quarters[0], codes);
    values = vqtbx4q_s8(values, quarters[1], vsubq_u8(codes, vdupq_n_u8(64)));
    values = vqtbx4q_s8(values, quarters[2], vsubq_u8(codes, vdupq_n_u8(128)));
    return vqtbx4q_s8(values, quarters[3], vsubq_u8(codes, vdupq_n_u8(192)));
  }
  // end: tbl

  // Adds unit * (the sum over a tile of weight * byte) to the sums of `blocks` blocks.
  static void add_byte_lookups(const uint8_t* codes, int64_t blocks,
                               const int8_t* tables, const uint8_t* weights, float unit,
                               float* sums) {
    // A table fills sixteen registers, so it serves several blocks once it is there.
    constexpr int64_t kBlocks = 8;
    for (int64_t first = 0; first < blocks; first += kBlocks) {
      const int64_t rows = std::min(kBlocks, blocks - first) * kBlockRows;
      int16_t totals[kBlocks * kBlockRows] = {};
      for (int64_t slot = 0; slot < kTileColumns; ++slot) {
        const int8_t* table = &tables[slot * kByteCodes];
        const int8x16x4_t quarters[4] = {vld1q_s8_x4(table), vld1q_s8_x4(table + 64),
                                         vld1q_s8_x4(table + 128),
                                         vld1q_s8_x4(table + 192)};
        const int16_t weight = weights[slot];
        const uint8_t* column = &codes[first * kBlockCodes + slot * kBlockRows];
        for (int64_t row = 0; row < rows; row += 16) {
          const int8x16_t values = look_up(
              quarters,
              vld1q_u8(&column[row / kBlockRows * kBlockCodes + row % kBlockRows]));
          int16_t *low = &totals[row], *high = &totals[row + 8];
          vst1q_s16(low,
                    vmlaq_n_s16(vld1q_s16(low), vmovl_s8(vget_low_s8(values)), weight));
          vst1q_s16(high, vmlaq_n_s16(vld1q_s16(high), vmovl_high_s8(values), weight));
        }
      }
      for (int64_t row = 0; row < rows; row += 4) {
        float* four = &sums[first * kBlockRows + row];
        const float32x4_t total = vcvtq_f32_s32(vmovl_s16(vld1_s16(&totals[row])));
        vst1q_f32(four, vfmaq_n_f32(vld1q_f32(four), total, unit));
      }
    }
  }

  static constexpr int kTokensTogether = 4;
  static constexpr int kTilesTogether = 1;
  static constexpr double kCyclesPerByte = 0.2;

  static Vector min(Vector a, Vector b) {
    return {vminq_f32(a.low, b.low), vminq_f32(a.high, b.high)};
  }
  static Vector max(Vector a, Vector b) {
    return {vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)};
  }

  using Words = int16_t __attribute__((vector_size(16), may_alias));

  static Vector abs(Vector v) { return {vabsq_f32(v.low), vabsq_f32(v.high)}; }
  static float largest(Vector v) { return vmaxvq_f32(vmaxq_f32(v.low, v.high)); }

  // Multiplies by the 8 × 8 Hadamard matrix, in three rounds of sums and differences.
  static Vector hadamard(Vector v) {
    const auto four = [](float32x4_t x) {
      x = vfmaq_f32(vrev64q_f32(x), x, float32x4_t{1, -1, 1, -1});
      return vfmaq_f32(vextq_f32(x, x, 2), x, float32x4_t{1, 1, -1, -1});
    };
    return {four(v.low + v.high), four(v.low - v.high)};
  }

  // to[row] = codes[row] * factor + start, for a block of rows.
  static void widen_codes(const uint8_t* codes, uint16_t factor, uint16_t start,
                          uint16_t* to) {
    for (int row = 0; row < kBlockRows; row += 8) {
      vst1q_u16(&to[row], vmlaq_n_u16(vdupq_n_u16(start),
                                      vmovl_u8(vld1_u8(&codes[row])), factor));
    }
  }

  static void round_to_words(const float* from, int64_t count, float factor,
                             int16_t* to) {
    for (int64_t i = 0; i < count; i += kOctet) {
      vst1q_s16(&to[i], NeonBytes::round_octet(&from[i], factor));
    }
  }

  // Rounds products[code][group] * factor + shift, and stores eight groups' tables.
  static void round_nibble_tables(const float* products, Vector factor, Vector shift,
                                  int8_t* tables, int64_t stride) {
    const auto eight = [&](int code) {
      const Vector v =
          multiply_add(load(&products[code * kChunkGroups]), factor, shift);
      return vmovn_s16(
          vmovn_high_s32(vmovn_s32(vcvtnq_s32_f32(v.low)), vcvtnq_s32_f32(v.high)));
    };
    int8x16x4_t halves[2];  // Each is eight codes by eight groups.
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      halves[i / 4].val[i % 4] = vcombine_s8(eight(2 * i), eight(2 * i + 1));
    }
    const uint8x16_t places = {0,  8,  16, 24, 32, 40,  48,  56,
                               64, 72, 80, 88, 96, 104, 112, 120};
    for (int group = 0; group < kLanes; ++group) {
      const uint8x16_t own = vaddq_u8(places, vdupq_n_u8(group));
      vst1q_s8(&tables[group * stride],
               vqtbx4q_s8(vqtbl4q_s8(halves[0], own), halves[1],
                          vsubq_u8(own, vdupq_n_u8(64))));
    }
  }

  static void add_nibble_lookups(const NibbleTile& tile, int64_t tokens) {
    if (tokens == kTokensTogether) return add_tokens<kTokensTogether>(tile);
    for (int64_t token = 0; token < tokens; ++token) add_tokens<1>(tile.from(token));
  }

 private:
  template <int kTokens>
  __attribute__((noinline)) static void add_tokens(const NibbleTile& tile) {
    const int64_t rows = tile.blocks * kBlockRows;
    const uint8_t* codes = tile.codes;
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      int16x8_t totals[kTokens][4] = {};
#pragma GCC unroll 1
      for (int64_t column = tile.column; column < tile.column + kTileColumns;
           ++column, codes += kBlockRows) {
        const uint8x16_t bytes[] = {vld1q_u8(codes), vld1q_u8(codes + 16)};
#pragma GCC unroll 8
        for (int i = 0; i < 2 * kTokens; ++i) {
          const int t = i / 2, half = i % 2;
          const RoundedTables& own = tile.tables[t];
          const int8x16_t table = vld1q_s8(&own.entries[half][column * kNibbleCodes]);
          const int8x16_t weight = vld1q_dup_s8(&own.weights[half][column]);
#pragma GCC unroll 2
          for (int run = 0; run < 2; ++run) {
            const int8x16_t values =
                vqtbl1q_s8(table, half ? vshrq_n_u8(bytes[run], 4)
                                       : vandq_u8(bytes[run], vdupq_n_u8(15)));
            int16x8_t* two = &totals[t][2 * run];
            two[0] = vmlal_s8(two[0], vget_low_s8(values), vget_low_s8(weight));
            two[1] = vmlal_high_s8(two[1], values, weight);
          }
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < 4 * kTokens; ++i) {
        const int16x8_t total = totals[i / 4][i % 4];
        const Vector wide{vcvtq_f32_s32(vmovl_s16(vget_low_s16(total))),
                          vcvtq_f32_s32(vmovl_high_s16(total))};
        float* sums = &tile.sums[i / 4 * rows + row + i % 4 * kLanes];
        store(sums, multiply_add(wide, splat(tile.tables[i / 4].unit), load(sums)));
      }
    }
  }
};

}  // namespace

const InstructionSet* i8mm_kernels() {
  static constexpr InstructionSet set = kernels_for<Neon, I8mmBytes>("i8mm");
  static const bool usable = has_i8mm();
  return usable ? &set : nullptr;
}

const InstructionSet* dotprod_kernels() {
  static constexpr InstructionSet set = kernels_for<Neon, DotprodBytes>("dotprod");
  static const bool usable = has_dotprod();
  return usable ? &set : nullptr;
}

const InstructionSet* neon_kernels() {
  static constexpr InstructionSet set = kernels_for<Neon>("neon");
  return &set;
}

}  // namespace aqlm

#else

const aqlm::InstructionSet* aqlm::i8mm_kernels() {
  return nullptr;
}

const aqlm::InstructionSet* aqlm::dotprod_kernels() {
  return nullptr;
}

const aqlm::InstructionSet* aqlm::neon_kernels() {
  return nullptr;
}

#endif

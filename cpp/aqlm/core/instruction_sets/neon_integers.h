// The integer products of kernels/integers.h on 64-bit Arm. Only neon.cpp may include
// this.
#pragma once

#include "core/instruction_sets/neon_extensions.h"
#include "core/integers.h"

namespace aqlm {

struct NeonBytes {
  static constexpr int kTokens = 4;

  static int16x8_t round_octet(const float* from, float factor) {
    const int32x4_t low = vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(from), factor));
    const int32x4_t high = vcvtnq_s32_f32(vmulq_n_f32(vld1q_f32(from + 4), factor));
    return vqmovn_high_s32(vqmovn_s32(low), high);
  }

  static float round(const float* x, float peak, RoundedInputs& to) {
    for (int i = 0; i < kSpan; i += kOctet) {
      vst1_s8(&to.values[i], vqmovn_s16(round_octet(&x[i], INT8_MAX / peak)));
    }
    return peak / INT8_MAX;
  }

  // The order stays [octet][row][feature].
  static void pack(const Unpacked& from, Panel& to) {
    for (int row = 0; row < kBlockRows; ++row) {
      int16x8_t weights[kSpanOctets], peaks = vdupq_n_s16(INT8_MAX + 1);
      int32x4_t squares = {};
#pragma GCC unroll 16
      for (int octet = 0; octet < kSpanOctets; ++octet) {
        const int16x8_t w = weights[octet] =
            vld1q_s16(from.weights[octet][Unpacked::place(row)]);
        peaks = vmaxq_s16(peaks, vabsq_s16(w));
        squares =
            vmlal_high_s16(vmlal_s16(squares, vget_low_s16(w), vget_low_s16(w)), w, w);
      }
      // It takes the row's peak to 127, in units of 2^-15.
      const int16_t factor = (INT8_MAX << 15) / vmaxvq_s16(peaks);
      to.steps[row] = 0x1p15f / factor;
      to.squares[row] = vaddvq_f32(vcvtq_f32_s32(squares));
#pragma GCC unroll 16
      for (int octet = 0; octet < kSpanOctets; ++octet) {
        vst1_s8(&to.weights[(octet * kBlockRows + row) * kOctet],
                vmovn_s16(vqrdmulhq_n_s16(weights[octet], factor)));
      }
    }
  }

 protected:
  static constexpr int kRows = 16;  // Of a tile, whose totals fill sixteen registers.

  static void add_totals(const PanelProduct& job, int64_t token, int row,
                         int32x4_t totals) {
    float* sums = &job.sums[token * kBlockRows + row];
    const float32x4_t scaled = vcvtq_f32_s32(totals) * vld1q_f32(&job.panel.steps[row]);
    vst1q_f32(sums, vfmaq_n_f32(vld1q_f32(sums), scaled, job.inputs[token].step));
  }
};

// One sdot makes sixteen products: four features of four rows, for one token.
struct DotprodBytes : NeonBytes {
  static constexpr double kCyclesPerOctet = 0.17;

  // The order is [octet][four rows][half of the octet][row][feature].
  static void pack(const Unpacked& from, Panel& to) {
    NeonBytes::pack(from, to);
    for (int i = 0; i < kSpan * kBlockRows; i += 32) {
      const int32x4_t a = vreinterpretq_s32_s8(vld1q_s8(&to.weights[i]));
      const int32x4_t b = vreinterpretq_s32_s8(vld1q_s8(&to.weights[i + 16]));
      vst1q_s8(&to.weights[i], vreinterpretq_s8_s32(vuzp1q_s32(a, b)));
      vst1q_s8(&to.weights[i + 16], vreinterpretq_s8_s32(vuzp2q_s32(a, b)));
    }
  }

  AQLM_DOTPROD __attribute__((noinline, flatten)) static void multiply(
      PanelProduct job) {
    for (int64_t token = 0; token < job.tokens; token += kTokens) {
      for (int row = 0; row < kBlockRows; row += kRows) {
        int32x4_t totals[kTokens][kRows / 4] = {};
#pragma GCC unroll 1
        for (int64_t feature = 0; feature < job.features; feature += kOctet) {
          const int8_t* weights =
              &job.panel.weights[feature * kBlockRows + row * kOctet];
          int8x8_t x[kTokens];
#pragma GCC unroll 4
          for (int t = 0; t < kTokens; ++t) {
            x[t] = vld1_s8(&job.inputs[token + t].values[feature]);
          }
#pragma GCC unroll 8
          for (int i = 0; i < kRows / 2; ++i) {
            const int four = i % 4, half = i / 4;
            const int8x16_t rows = vld1q_s8(&weights[32 * four + 16 * half]);
#pragma GCC unroll 4
            for (int t = 0; t < kTokens; ++t) {
              half ? add_products<1>(totals[t][four], rows, x[t])
                   : add_products<0>(totals[t][four], rows, x[t]);
            }
          }
        }
#pragma GCC unroll 16
        for (int i = 0; i < kRows; ++i) {
          add_totals(job, token + i / 4, row + i % 4 * 4, totals[i / 4][i % 4]);
        }
      }
    }
  }
};

// One smmla makes 32 products: an octet of two rows, for two tokens.
struct I8mmBytes : NeonBytes {
  static constexpr double kCyclesPerOctet = 0.1;

  AQLM_I8MM __attribute__((noinline, flatten)) static void multiply(PanelProduct job) {
    for (int64_t token = 0; token < job.tokens; token += kTokens) {
      for (int row = 0; row < kBlockRows; row += kRows) {
        int32x4_t totals[kTokens / 2][kRows / 2] = {};  // Each is [token][row].
#pragma GCC unroll 1
        for (int64_t feature = 0; feature < job.features; feature += kOctet) {
          const int8_t* weights =
              &job.panel.weights[feature * kBlockRows + row * kOctet];
          const auto pair = [&](int t) {
            return vcombine_s8(vld1_s8(&job.inputs[token + t].values[feature]),
                               vld1_s8(&job.inputs[token + t + 1].values[feature]));
          };
          const int8x16_t first = pair(0), second = pair(2);
#pragma GCC unroll 8
          for (int i = 0; i < kRows / 2; ++i) {
            const int8x16_t rows = vld1q_s8(&weights[16 * i]);
            add_matrix_product(totals[0][i], first, rows);
            add_matrix_product(totals[1][i], second, rows);
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRows / 2; ++i) {
          const int pair = i / 4, four = i % 4;
          const int32x4_t a = totals[pair][2 * four], b = totals[pair][2 * four + 1];
          add_totals(job, token + 2 * pair, row + 4 * four,
                     vcombine_s32(vget_low_s32(a), vget_low_s32(b)));
          add_totals(job, token + 2 * pair + 1, row + 4 * four,
                     vcombine_s32(vget_high_s32(a), vget_high_s32(b)));
        }
      }
    }
  }
};

}  // namespace aqlm

// What kernels/integers.h and each instruction set's integer product know of each
// other.
#pragma once

#include "core/call.h"

namespace aqlm {

inline constexpr int64_t kOctet = 8;     // Neighbouring input features.
inline constexpr int64_t kRotated = 64;  // So many are rotated together.
// This many share a step: in a row of weights, and in a token.
inline constexpr int64_t kSpan = 128;
inline constexpr int64_t kSpanOctets = kSpan / kOctet;

inline int64_t spans(const Call& call) {
  return divide_up(call.layer.in_features(), kSpan);
}

// Those of a span that are not zeros once they are rotated.
inline int64_t rotated_features(const Layer& layer, int64_t span) {
  return std::min(divide_up(layer.in_features(), kRotated) * kRotated - span * kSpan,
                  kSpan);
}

// No sum of rounded entries is larger. Once they are rotated, the squares of a quarter
// of a span still fit an int32.
inline constexpr int kLargestSum = 2895;

// One span of one block of rows, in 16 bits. Features past the layer's are zeros.
struct alignas(kLineBytes) Unpacked {
  // Rows that are four apart lie side by side. x86 shuffles each half of a register by
  // itself, and that puts them back in order.
  static constexpr int place(int row) {
    return row / 8 * 8 + row % 4 * 2 + row / 4 % 2;
  }

  int16_t weights[kSpanOctets][kBlockRows][kOctet];
};

// The same weights in bytes, in an order of the product's own.
struct alignas(kLineBytes) Panel {
  int8_t weights[kSpan * kBlockRows];
  float steps[kBlockRows];    // An unpacked weight is about a byte times this.
  float squares[kBlockRows];  // The sum of a row's squared unpacked weights.
};

// One span of one token.
struct RoundedInputs {
  int8_t values[kSpan];
  // What sums begin at, for a product that offsets its weights.
  int32_t starts[kSpan / 16];
  float step;
};

// Adds steps[row] * step * (the row · the token) to sums[token][row]. It is passed
// by value, or each store to the sums would make a product load it again.
struct PanelProduct {
  const Panel& panel;
  const RoundedInputs* inputs;
  int64_t tokens;    // A multiple of the product's kTokens.
  int64_t features;  // A multiple of kRotated. The rest of the span is zeros.
  float* sums;
};

}  // namespace aqlm

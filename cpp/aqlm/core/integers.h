// What kernels/integers.h and each instruction set's integer product know of each
// other.
#pragma once

#include "core/call.h"

namespace aqlm {

// Eight neighbouring input features. Inputs and weights are rotated an octet at a time.
inline constexpr int64_t kOctet = 8;
// This many features share a step: in a row of weights, and in a token.
inline constexpr int64_t kSpanOctets = 16;
inline constexpr int64_t kSpan = kSpanOctets * kOctet;

inline int64_t spans(const Call& call) {
  return divide_up(call.layer.in_features(), kSpan);
}

// No sum of rounded entries is larger. A span of their squares then fills four int32s.
inline constexpr int kLargestSum = 8191;

// One span of one block of rows, as sums of entries. Octets past the layer's are zeros.
struct alignas(kLineBytes) Unpacked {
  int16_t weights[kSpanOctets][kBlockRows][kOctet];
};

// The same weights as a product reads them, in an order of its own.
template <typename Integer>
struct alignas(kLineBytes) Panel {
  Integer weights[kSpan * kBlockRows];
  float steps[kBlockRows];    // An unpacked weight is about a packed one times this.
  float squares[kBlockRows];  // At least the sum of a row's squared unpacked weights.
};

// One span of one token.
template <typename Integer>
struct RoundedInputs {
  Integer values[kSpan];
  float step;
  int32_t start;  // Of each dot product, for a product that offsets its weights.
};

// Adds steps[row] * step * (the row · the token) to sums[token][row].
template <typename Integer>
struct PanelProduct {
  const Panel<Integer>& panel;
  const RoundedInputs<Integer>* inputs;
  int64_t tokens;  // A multiple of the product's kTokens.
  int64_t octets;  // The rest of the span is zeros.
  float* sums;
};

}  // namespace aqlm

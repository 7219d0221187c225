// Hadamard rotations. Bytes are too coarse for numbers with outliers, and a rotation
// spreads an outlier over its neighbours. If both sides have it, a dot product is only
// multiplied by the size of the rotation.
#pragma once

#include "core/integers.h"

namespace aqlm {

// Multiplies by the 8 × 8 Hadamard matrix, in three rounds of sums and differences. A
// template of Simd, so that each instruction set has its own copy.
template <typename Simd, typename Vector>
__attribute__((always_inline)) inline void mix_eight(Vector (&v)[8]) {
#pragma GCC unroll 12
  for (int step = 0; step < 12; ++step) {
    const int gap = 1 << step / 4, i = step % 4 / gap * 2 * gap + step % 4 % gap;
    const Vector difference = v[i] - v[i + gap];
    v[i] = v[i] + v[i + gap], v[i + gap] = difference;
  }
}

struct Measures {
  float peak;  // Never 0. It may hide a NaN.
  float squares;
};

// Rotates each octet, and with kWhole each kRotated values. `count` is a multiple of
// that.
template <typename Simd, bool kWhole>
Measures rotate(float* values, int64_t count) {
  using Vector = typename Simd::Vector;
  Vector peaks[2] = {}, squares[2] = {};
  for (int64_t first = 0; first < count; first += kRotated) {
    Vector octets[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      octets[i] = Simd::hadamard(Simd::load(&values[first + i * kOctet]));
    }
    if constexpr (kWhole) mix_eight<Simd>(octets);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      Simd::store(&values[first + i * kOctet], octets[i]);
      peaks[i % 2] = Simd::max(peaks[i % 2], Simd::abs(octets[i]));
      squares[i % 2] = Simd::multiply_add(octets[i], octets[i], squares[i % 2]);
    }
  }
  return {std::max(1e-15f, Simd::largest(Simd::max(peaks[0], peaks[1]))),
          Simd::sum(squares[0] + squares[1])};
}

// Completes the rotation of weights whose codebooks had each octet rotated.
template <typename Simd>
void mix_octets(Unpacked& unpacked, int64_t features) {
  using Words = typename Simd::Words;
  for (int64_t first = 0; first < features / kOctet; first += 8) {
    for (int64_t row = 0; row < kBlockRows; row += sizeof(Words) / (2 * kOctet)) {
      const auto place = [&](int i) {
        return reinterpret_cast<Words*>(unpacked.weights[first + i][row]);
      };
      Words octets[8];
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) octets[i] = *place(i);
      mix_eight<Simd>(octets);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) *place(i) = octets[i];
    }
  }
}

}  // namespace aqlm

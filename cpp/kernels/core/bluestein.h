// A transform whose length has a large prime factor, as a convolution whose length is a
// power of two (Bluestein, 1968).
#pragma once

#include <algorithm>

#include "core/stockham.h"

namespace ready_ops::core::bluestein {

using stockham::Planes;

// Returns the convolution's length, or 0 if the factors are small enough without one.
inline int64_t padded_length(int64_t length) {
  constexpr int64_t kLargestFactor = 61;
  int64_t rest = length, padded = 1;
  while (rest > 1 && stockham::radix_of(rest) <= kLargestFactor) {
    rest /= stockham::radix_of(rest);
  }
  while (padded < 2 * length) padded *= 2;
  return rest > 1 ? padded : 0;
}

inline void multiply(Planes values, Planes factors, int64_t count, int64_t lanes) {
  for (int64_t i = 0; i < count; ++i) {
    const float c = factors.real[i], s = factors.imag[i];
    for (int64_t at = i * lanes; at < (i + 1) * lanes; ++at) {
      const float a = values.real[at], b = values.imag[at];
      values.real[at] = a * c - b * s, values.imag[at] = a * s + b * c;
    }
  }
}

struct Chirp {
  static constexpr int kPlanes = 8;

  int64_t length, padded;
  Planes roots, chirp, filter;

  // `room` holds kPlanes * padded floats.
  Chirp(int64_t length, float* room) : length(length), padded(padded_length(length)) {
    const auto planes = [&](int at) {
      return Planes{room + 2 * at * padded, room + (2 * at + 1) * padded};
    };
    roots = planes(0), chirp = planes(1), filter = planes(2);
    if (!padded) return;
    stockham::fill_roots(roots, padded);
    std::fill_n(filter.real, 2 * padded, 0.0f);
    for (int64_t k = 0; k < length; ++k) {
      const double angle = 3.14159265358979323846 * (k * k % (2 * length)) / length;
      chirp.real[k] = std::cos(angle), chirp.imag[k] = -std::sin(angle);
      for (const int64_t at : {k, (padded - k) % padded}) {
        filter.real[at] = chirp.real[k] / padded;
        filter.imag[at] = -chirp.imag[k] / padded;
      }
    }
    Planes spare = planes(3);
    stockham::transform(filter, spare, padded, 1, roots, 1);
  }

  // The planes hold `padded` points.
  void transform(Planes& signals, Planes& spare, int64_t lanes) const {
    multiply(signals, chirp, length, lanes);
    for (float* const plane : {signals.real, signals.imag}) {
      std::fill(plane + length * lanes, plane + padded * lanes, 0.0f);
    }
    stockham::transform(signals, spare, padded, lanes, roots, 1);
    multiply(signals, filter, padded, lanes);
    signals = signals.swapped();
    stockham::transform(signals, spare, padded, lanes, roots, 1);
    signals = signals.swapped();
    multiply(signals, chirp, length, lanes);
  }
};

}  // namespace ready_ops::core::bluestein

// A mixed-radix FFT that needs no reordering pass (Stockham's). It transforms several
// signals at once, each in one lane of a vector.
#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "core/vectors.h"

namespace ready_ops::core::stockham {

// Point i of lane l is at i * lanes + l.
struct Planes {
  float *real, *imag;

  // Transforming this gives the inverse transform, swapped likewise.
  Planes swapped() const { return {imag, real}; }
};

// exp(-2 pi i k / count), as products of few sines and cosines.
inline void fill_roots(Planes roots, int64_t count) {
  constexpr int kRun = 32;
  const double step = -6.283185307179586476925 / count;
  double cosines[kRun], sines[kRun];
  for (int k = 0; k < kRun && k < count; ++k) {
    cosines[k] = std::cos(step * k), sines[k] = std::sin(step * k);
  }
  for (int64_t first = 0; first < count; first += kRun) {
    const double c = std::cos(step * first), s = std::sin(step * first);
    for (int k = 0; k < kRun && first + k < count; ++k) {
      roots.real[first + k] = c * cosines[k] - s * sines[k];
      roots.imag[first + k] = c * sines[k] + s * cosines[k];
    }
  }
}

template <typename F>
struct Complex {
  typename F::Native real, imag;

  VECTOR_INLINE void load(Planes from, int64_t at) {
    F::load(real, from.real + at), F::load(imag, from.imag + at);
  }
  VECTOR_INLINE void store(Planes to, int64_t at) const {
    F::store(to.real + at, real), F::store(to.imag + at, imag);
  }
  VECTOR_INLINE Complex operator+(const Complex& z) const {
    return {real + z.real, imag + z.imag};
  }
  VECTOR_INLINE Complex operator-(const Complex& z) const {
    return {real - z.real, imag - z.imag};
  }
  VECTOR_INLINE Complex operator*(float x) const { return {real * x, imag * x}; }
  VECTOR_INLINE Complex times(float c, float s) const {
    return {real * c - imag * s, real * s + imag * c};
  }
  VECTOR_INLINE Complex times_minus_i() const { return {imag, -real}; }
};

template <int kRadix, typename C>
VECTOR_INLINE inline void butterfly(C (&z)[kRadix]) {
  if constexpr (kRadix == 2) {
    const C sum = z[0] + z[1];
    z[1] = z[0] - z[1], z[0] = sum;
  } else if constexpr (kRadix == 3) {
    const C sum = z[1] + z[2], even = z[0] - sum * 0.5f;
    const C odd = (z[1] - z[2]).times_minus_i() * 0.866025404f;
    z[0] = z[0] + sum, z[1] = even + odd, z[2] = even - odd;
  } else if constexpr (kRadix == 4) {
    const C a = z[0] + z[2], b = z[0] - z[2];
    const C c = z[1] + z[3], d = (z[1] - z[3]).times_minus_i();
    z[0] = a + c, z[1] = b + d, z[2] = a - c, z[3] = b - d;
  } else {
    constexpr float kCos1 = 0.309016994f, kCos2 = -0.809016994f;
    constexpr float kSin1 = 0.951056516f, kSin2 = 0.587785252f;
    const C a = z[1] + z[4], b = z[2] + z[3];
    const C c = (z[1] - z[4]).times_minus_i(), d = (z[2] - z[3]).times_minus_i();
    const C even1 = z[0] + a * kCos1 + b * kCos2, odd1 = c * kSin1 + d * kSin2;
    const C even2 = z[0] + a * kCos2 + b * kCos1, odd2 = c * kSin2 - d * kSin1;
    z[0] = z[0] + a + b;
    z[1] = even1 + odd1, z[4] = even1 - odd1, z[2] = even2 + odd2, z[3] = even2 - odd2;
  }
}

// It splits transforms of radix * count points into those of count points.
struct Pass {
  Planes from, to, roots;
  // How many transforms lie side by side, and how far apart this length's roots are.
  int64_t radix, count, side_by_side, root_step;

  template <typename F, int kRadix>
  VECTOR_INLINE void with_radix() const {
    const Planes x = from, y = to;
    const int64_t width = side_by_side, apart = count * width;
    for (int64_t j = 0; j < count; ++j) {
      float c[kRadix], s[kRadix];
      for (int k = 0; k < kRadix; ++k) {
        c[k] = roots.real[j * k * root_step], s[k] = roots.imag[j * k * root_step];
      }
      for (int64_t at = 0; at < width; at += F::kWidth) {
        Complex<F> z[kRadix];
        for (int k = 0; k < kRadix; ++k) z[k].load(x, at + j * width + k * apart);
        butterfly(z);
        z[0].store(y, at + kRadix * j * width);
        for (int k = 1; k < kRadix; ++k) {
          z[k].times(c[k], s[k]).store(y, at + (kRadix * j + k) * width);
        }
      }
    }
  }

  // By the definition, which takes radix squared steps.
  template <typename F>
  VECTOR_INLINE void with_prime() const {
    for (int64_t point = 0; point < radix * count; ++point) {
      const int64_t j = point / radix, k = point % radix;
      for (int64_t at = 0; at < side_by_side; at += F::kWidth) {
        Complex<F> sum{}, z;
        for (int64_t r = 0, turn = 0; r < radix; ++r) {
          const int64_t root = turn * count * root_step;
          z.load(from, at + (j + r * count) * side_by_side);
          sum = sum + z.times(roots.real[root], roots.imag[root]);
          turn += turn + k < radix ? k : k - radix;
        }
        sum.times(roots.real[j * k * root_step], roots.imag[j * k * root_step])
            .store(to, at + point * side_by_side);
      }
    }
  }

  template <typename F>
  VECTOR_INLINE void run() const {
    if (radix == 2) return with_radix<F, 2>();
    if (radix == 3) return with_radix<F, 3>();
    if (radix == 4) return with_radix<F, 4>();
    if (radix == 5) return with_radix<F, 5>();
    with_prime<F>();
  }
};

inline int64_t radix_of(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int64_t factor = 2; factor * factor <= length; ++factor) {
    if (length % factor == 0) return factor;
  }
  return length;
}

// The result is in `signals`, which may have changed places with `spare`.
// `roots` holds length * root_step of them.
inline void transform(Planes& signals, Planes& spare, int64_t length, int64_t lanes,
                      Planes roots, int64_t root_step) {
  while (length > 1) {
    const int64_t radix = radix_of(length);
    length /= radix;
    const Pass pass{signals, spare, roots, radix, length, lanes, root_step};
    if (lanes % 8 == 0) {
      with_vectors([&](auto floats) VECTOR_INLINE { pass.run<decltype(floats)>(); });
    } else if (lanes % 4 == 0) {
      pass.run<Floats<4>>();
    } else {
      pass.run<Floats<1>>();
    }
    lanes *= radix, root_step *= radix;
    std::swap(signals, spare);
  }
}

}  // namespace ready_ops::core::stockham

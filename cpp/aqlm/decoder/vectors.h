// Eight floats, in the vector notation that GCC and Clang lower for any CPU.
#pragma once

#include <cstring>

#include "core/call.h"

// Inlined into a function with a wider target, a loop takes on its instruction set.
#define AQLM_INLINE inline __attribute__((always_inline))

#if defined(__x86_64__)
#define AQLM_WIDE __attribute__((target("avx2,fma")))
#else
#define AQLM_WIDE
#endif

namespace aqlm::decoder {

// Vectors go by reference: by value, the calling convention would depend on the target.
typedef float Vector __attribute__((vector_size(32)));
typedef int32_t Integers __attribute__((vector_size(32)));

// Floats are copied in and out, since they need not be aligned as a vector is. A
// typedef with a lower alignment does not serve: Clang drops it from a reference.
AQLM_INLINE void load(const float* from, Vector& to) {
  std::memcpy(&to, from, sizeof to);
}

AQLM_INLINE void store(const Vector& from, float* to) {
  std::memcpy(to, &from, sizeof from);
}

// Only for finite numbers, and slow for subnormal ones: the KV cache holds neither.
AQLM_INLINE void load(const Float16* from, Vector& to) {
  Integers bits;
  for (int lane = 0; lane < kLanes; ++lane) {
    bits[lane] = static_cast<int16_t>(from[lane].bits);
  }
  to = reinterpret_cast<Vector>(bits * (1 << 13) & ~0x70000000) * 0x1p112f;
}

AQLM_INLINE float sum(const Vector& v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

// Adds neighbouring lanes, those of `a` and then those of `b`, in each half.
AQLM_INLINE void add_neighbours(Vector& a, const Vector& b) {
  a = Vector{a[0], a[2], b[0], b[2], a[4], a[6], b[4], b[6]} +
      Vector{a[1], a[3], b[1], b[3], a[5], a[7], b[5], b[7]};
}

// Lane i becomes the sum of v[i]. It uses `v` up.
AQLM_INLINE void sum_each(Vector (&v)[kLanes], Vector& sums) {
  add_neighbours(v[0], v[1]), add_neighbours(v[2], v[3]);
  add_neighbours(v[4], v[5]), add_neighbours(v[6], v[7]);
  add_neighbours(v[0], v[2]), add_neighbours(v[4], v[6]);
  const Vector &a = v[0], &b = v[4];
  sums = Vector{a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]} +
         Vector{a[4], a[5], a[6], a[7], b[4], b[5], b[6], b[7]};
}

template <typename Stored>
AQLM_INLINE float dot(const float* a, const Stored* b, int64_t count) {
  Vector sums = {}, left, right;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    load(a + i, left), load(b + i, right);
    sums += left * right;
  }
  float total = sum(sums);
  for (; i < count; ++i) total += a[i] * widen(b[i]);
  return total;
}

// e^x = 2^n e^r with |r| <= ln(2) / 2, where seven terms of the series fill a float.
AQLM_INLINE void exponentiate(Vector& x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves no bits for a fraction.
  x = x < -87.0f ? Vector{} - 87.0f : x;
  x = x > 88.0f ? Vector{} + 88.0f : x;
  const Vector shifted = x * 1.44269504f + kRounder;
  const Vector n = shifted - kRounder;
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Vector series = Vector{} + 1.0f / 5040;
  for (const float term :
       {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * r + term;
  }
  const Integers exponent = (reinterpret_cast<Integers>(shifted) & 0x1ff) + 127;
  x = series * reinterpret_cast<Vector>((exponent & 0xff) << 23);
}

}  // namespace aqlm::decoder

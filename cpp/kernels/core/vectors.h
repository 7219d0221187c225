// Vectors of floats, as wide as the processor that runs the kernel has them.
#pragma once

#include <cstring>

// What a body calls has to be inlined, to be compiled for the body's instruction set.
#define VECTOR_INLINE __attribute__((always_inline))

namespace ready_ops::core {

template <int kCount>
struct Floats {
  static constexpr int kWidth = kCount;
  typedef float Native __attribute__((vector_size(kCount * sizeof(float))));
  // gcc would split a memcpy into two halves, and join them through the stack.
  typedef Native Unaligned __attribute__((aligned(alignof(float)), may_alias));

  VECTOR_INLINE static void load(Native& vector, const float* from) {
    vector = *reinterpret_cast<const Unaligned*>(from);
  }
  VECTOR_INLINE static void store(float* to, const Native& vector) {
    *reinterpret_cast<Unaligned*>(to) = vector;
  }
};

// Four rows of four floats.
template <typename From>
VECTOR_INLINE inline void transpose(From* const (&from)[4], float* const (&to)[4]) {
  using F = Floats<4>;
  F::Native a, b, c, d;
  F::load(a, from[0]), F::load(b, from[1]), F::load(c, from[2]), F::load(d, from[3]);
  const auto low = [](F::Native x, F::Native y) {
    return F::Native{x[0], y[0], x[1], y[1]};
  };
  const auto high = [](F::Native x, F::Native y) {
    return F::Native{x[2], y[2], x[3], y[3]};
  };
  F::store(to[0], low(low(a, c), low(b, d)));
  F::store(to[1], high(low(a, c), low(b, d)));
  F::store(to[2], low(high(a, c), high(b, d)));
  F::store(to[3], high(high(a, c), high(b, d)));
}

#if defined(__x86_64__)
template <typename Body>
__attribute__((target("avx2,fma"))) void with_avx2(const Body& body) {
  body(Floats<8>{});
}
#endif

// Calls body(Floats<N>{}). Every Arm phone has vectors of four.
template <typename Body>
void with_vectors(const Body& body) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return with_avx2(body);
  }
#endif
  body(Floats<4>{});
}

}  // namespace ready_ops::core

// The kernels for x86-64 CPUs with AVX2, FMA and F16C, and one more for AVX-512 VBMI.
#include "core/call.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

// With -mavx2, this file's copy of an inline function such as std::min could be the one
// that the linker keeps for all paths. The pragma covers only what is defined below it.
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "core/kernels/all.h"
#include "core/kernels/planes.h"
#include "core/paths/avx2.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace aqlm {
namespace {

bool cpu_has_all() {
  unsigned a, b, c, d;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

}  // namespace

const Path* avx2_path() {
  static constexpr Path path = path_of<Avx2>("avx2");
  static const bool usable = cpu_has_all();
  return usable ? &path : nullptr;
}

const Path* avx512_path() {
  static constexpr Path path = [] {
    Path wider = path_of<Avx2>("avx512");
    wider.kernels.back() =
        kernel_of<Planes<Avx2>>("planes", /*gains_from_halves=*/true);
    return wider;
  }();
  static const bool usable = avx2_path() && __builtin_cpu_supports("avx512bw") &&
                             __builtin_cpu_supports("avx512vbmi");
  return usable ? &path : nullptr;
}

}  // namespace aqlm

#else

const aqlm::Path* aqlm::avx512_path() {
  return nullptr;
}

const aqlm::Path* aqlm::avx2_path() {
  return nullptr;
}

#endif

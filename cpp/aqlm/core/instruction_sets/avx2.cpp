// The kernels for x86-64 CPUs with AVX2, FMA and F16C, and more for AVX-512.
#include "core/evidence.h"
#include "core/instruction_sets/avx512.h"
#include "core/narrow.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

// With -mavx2, this file's copy of an inline function such as std::min could be the one
// that the linker keeps for all of them. The pragma covers only what is defined below
// it.
#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), \
                             apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#endif

#include "core/instruction_sets/avx2_integers.h"
#include "core/instruction_sets/avx2_nibbles.h"
#include "core/kernels/all.h"
#include "core/kernels/planes.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace aqlm {
namespace {

struct Avx512Nibbles : Avx2Nibbles {
  static constexpr int kTokensTogether = avx512::kTokensTogether;
  static constexpr int kTilesTogether = avx512::kTilesTogether;
  static constexpr double kCyclesPerByte = 0.075;
  static constexpr auto add_nibble_lookups = avx512::add_nibble_lookups;
};

bool cpu_has_all() {
  unsigned a, b, c, d;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

}  // namespace

template <>
void NibbleTables<Avx512Nibbles>::fill(const Floats& x, int64_t first, int64_t groups,
                                       RoundedTables& tables, Rounding& rounding) {
  avx512::fill_nibble_tables(layer_, codebooks_, x, first, groups, tables, rounding);
}

const InstructionSet* avx2_kernels() {
  static constexpr InstructionSet set = kernels_for<Avx2Nibbles, Avx2Bytes>("avx2");
  static const bool usable = cpu_has_all();
  return usable ? &set : nullptr;
}

const InstructionSet* avx512_kernels() {
  static const InstructionSet set = [] {
    InstructionSet wider = kernels_for<Avx2Nibbles, Avx2Bytes>("avx512");
    if (__builtin_cpu_supports("avx512vnni")) {
      wider.kernels[5] = nibble_kernel<Avx512Nibbles>();
      wider.kernels[6] = integer_kernel<Avx512Nibbles, VnniBytes>();
    }
    wider.kernels.back() =
        kernel_of<Planes<Avx2Nibbles>>("planes", /*gains_from_halves=*/true);
    return wider;
  }();
  static const bool usable = avx2_kernels() && __builtin_cpu_supports("avx512bw") &&
                             __builtin_cpu_supports("avx512vbmi");
  return usable ? &set : nullptr;
}

}  // namespace aqlm

#else

const aqlm::InstructionSet* aqlm::avx512_kernels() {
  return nullptr;
}

const aqlm::InstructionSet* aqlm::avx2_kernels() {
  return nullptr;
}

#endif

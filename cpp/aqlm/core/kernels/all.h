// Lists the kernels of an instruction set. `Simd` supplies the few operations that
// differ between instruction sets: core/instruction_sets/portable.h is the plainest.
#pragma once

#include "core/kernels/batch_lookup.h"
#include "core/kernels/gather.h"
#include "core/kernels/integers.h"
#include "core/kernels/lookup.h"
#include "core/kernels/nibbles.h"
#include "core/kernels/panels.h"
#include "core/kernels/shuffle.h"

namespace aqlm {

template <typename Simd, typename Product = void>
constexpr InstructionSet kernels_for(const char* name) {
  InstructionSet set{
      name,
      {kernel_of<Panels<Simd>>("panels"), kernel_of<Gather<Simd>>("gather"),
       kernel_of<Lookup<Simd>>("lookup", /*gains_from_halves=*/true),
       kernel_of<BatchLookup<Simd>>("batch lookup")}};
  if constexpr (Simd::kShufflesBytes) {
    set.kernels[4] = kernel_of<Shuffle<Simd>>("shuffle");
    set.kernels[5] = nibble_kernel<Simd>();
  }
  if constexpr (!std::is_void_v<Product>) {
    set.kernels[6] = integer_kernel<Simd, Product>();
  }
  return set;
}

}  // namespace aqlm

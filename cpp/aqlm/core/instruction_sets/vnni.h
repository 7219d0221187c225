// AVX-512's dot product of bytes.
#pragma once

#include "core/instruction_sets/intrinsics.h"

#define AQLM_VNNI __attribute__((target("avx512f,avx512bw,avx512vbmi,avx512vnni")))

namespace aqlm::avx512 {

// Adds to each lane the products of its four unsigned weights and four signed values.
// GCC 12 copies the total in and out of the intrinsic.
AQLM_VNNI inline void add_products(__m512i& total, __m512i weights, __m512i values) {
  asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(weights), "v"(values));
}

}  // namespace aqlm::avx512

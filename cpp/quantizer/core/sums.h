// From codes to vectors, and the transpose of that map.
#pragma once

#include "core/codebooks.h"

namespace quantizer {

// Sets each of `count` vectors to the sum of the entries that its codes name.
void decode(const Books& shape, const float* codebooks, const int32_t* codes,
            int64_t count, float* vectors);

// Sets each entry of codebook `book` to the sum of the vectors whose codes name it.
void collect(const Books& shape, int64_t book, const float* vectors,
             const int32_t* codes, int64_t count, float* codebooks);

}  // namespace quantizer

#include "core/sums.h"

#include <algorithm>

namespace quantizer {
namespace {

void add(const float* __restrict from, int64_t size, float* __restrict to) {
  if (size == 8) {  // The usual size, which the compiler can now unroll.
    for (int i = 0; i < 8; ++i) to[i] += from[i];
  } else {
    for (int64_t i = 0; i < size; ++i) to[i] += from[i];
  }
}

// Codes are read modulo the number of entries, as in a checkpoint.
int64_t offset_of(const Books& shape, int64_t book, int32_t code) {
  return (book * shape.entries + (code & (shape.entries - 1))) * shape.size;
}

}  // namespace

void decode(const Books& shape, const float* codebooks, const int32_t* codes,
            int64_t count, float* vectors) {
  std::fill_n(vectors, count * shape.size, 0.0f);
  for (int64_t at = 0; at < count; ++at) {
    for (int64_t book = 0; book < shape.books; ++book) {
      add(codebooks + offset_of(shape, book, codes[at * shape.books + book]),
          shape.size, vectors + at * shape.size);
    }
  }
}

void collect(const Books& shape, int64_t book, const float* vectors,
             const int32_t* codes, int64_t count, float* codebooks) {
  std::fill_n(codebooks + offset_of(shape, book, 0), shape.entries * shape.size, 0.0f);
  for (int64_t at = 0; at < count; ++at) {
    add(vectors + at * shape.size, shape.size,
        codebooks + offset_of(shape, book, codes[at * shape.books + book]));
  }
}

}  // namespace quantizer

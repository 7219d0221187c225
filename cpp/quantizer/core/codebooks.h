// What the quantizer's loops know of a layer's codebooks.
#pragma once

#include <cstdint>

namespace quantizer {

// The shape of a dense [books][entries][size] array of floats.
struct Books {
  int64_t books;
  int64_t entries;  // A power of two.
  int64_t size;
};

}  // namespace quantizer

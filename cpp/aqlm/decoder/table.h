// An embedding or a head, in 8 bits or 4.
#pragma once

#include <array>
#include <cstdint>

#include "core/call.h"

namespace aqlm::decoder {

inline constexpr int64_t kTableGroup = 32;  // These neighbours share an exponent.

enum class Layout {
  // A weight is byte * 2^exponent.
  Bytes,
  // A group's first half is in the low bits of 16 bytes, and its second half in their
  // high bits. A weight is (16 * signed nibble + 8) * 2^(exponent / 8 - 12).
  Nibbles,
  // The weights of Bytes, as two tables of nibbles: all high ones, then all low ones.
  Planes,
};

struct ByteTable {
  const int8_t* values;     // [rows][groups][kTableGroup, or half of it]
  const int8_t* exponents;  // [rows][groups]
  int64_t rows;
  int64_t groups;
  Layout layout;
};

// By exponent, read as an unsigned byte.
using Scales = std::array<float, kByteCodes>;
const Scales& scales_of(const ByteTable& table);

void look_up(const ByteTable& table, int64_t row, int64_t width, float factor,
             float* out);

// out[row] = table[row] · x, where x is padded with zeros to whole groups. The table is
// not in planes.
void project(const ByteTable& table, const float* x, Range rows, float* out);

// Returns one row as a table that project() takes. `bytes` has room for it.
ByteTable whole_row(const ByteTable& table, int64_t row, int8_t* bytes);

}  // namespace aqlm::decoder

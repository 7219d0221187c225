// One token through a 2x8 layer with no scales, in ways that get faster step by step.
#pragma once

#include <cstdint>

namespace steps {

inline constexpr int kGroup = 8;
inline constexpr int kBooks = 2;
inline constexpr int kEntries = 256;
inline constexpr int kTile = 16;
inline constexpr int kBlock = 32;

struct Problem {
  const float* x;
  const uint8_t* codes;
  const float* codebooks;  // [book][entry][kGroup]
  int64_t rows;            // Whole blocks.
  int64_t columns;         // One for each input group and codebook. Whole tiles.
};

// These read the codes as [row][column]. `tables` has room for one table a column.
void naive(const Problem& problem, float* out);
void with_tables(const Problem& problem, float* tables, float* out);

// Reads packed codes, and adds what one tile gives to a range of blocks of `out`.
void add_tile(const Problem& problem, int64_t tile, int64_t first_block,
              int64_t end_block, float* out);

}  // namespace steps

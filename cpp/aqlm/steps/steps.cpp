#include "steps/steps.h"

namespace steps {

// begin: naive
// The product of a column's input group with one entry of the column's codebook.
static float product(const Problem& problem, int64_t column, int code) {
  const float* group = &problem.x[column / kBooks * kGroup];
  const float* entry = &problem.codebooks[(column % kBooks * kEntries + code) * kGroup];
  float sum = 0;
  for (int i = 0; i < kGroup; ++i) sum += group[i] * entry[i];
  return sum;
}

void naive(const Problem& problem, float* out) {
  for (int64_t row = 0; row < problem.rows; ++row) {
    const uint8_t* codes = &problem.codes[row * problem.columns];
    float sum = 0;
    for (int64_t column = 0; column < problem.columns; ++column) {
      sum += product(problem, column, codes[column]);
    }
    out[row] = sum;
  }
}
// end: naive

// begin: tables
static void fill_table(const Problem& problem, int64_t column, float* table) {
  for (int code = 0; code < kEntries; ++code)
    table[code] = product(problem, column, code);
}

void with_tables(const Problem& problem, float* tables, float* out) {
  for (int64_t column = 0; column < problem.columns; ++column) {
    fill_table(problem, column, &tables[column * kEntries]);
  }
  for (int64_t row = 0; row < problem.rows; ++row) {
    const uint8_t* codes = &problem.codes[row * problem.columns];
    float sum = 0;
    for (int64_t column = 0; column < problem.columns; ++column) {
      sum += tables[column * kEntries + codes[column]];
    }
    out[row] = sum;
  }
}
// end: tables

// begin: tile
void add_tile(const Problem& problem, int64_t tile, int64_t first_block,
              int64_t end_block, float* out) {
  float tables[kTile][kEntries];
  for (int slot = 0; slot < kTile; ++slot) {
    fill_table(problem, tile * kTile + slot, tables[slot]);
  }
  const uint8_t* tile_codes = &problem.codes[tile * kTile * problem.rows];
  for (int64_t block = first_block; block < end_block; ++block) {
    const uint8_t* codes = &tile_codes[block * kTile * kBlock];
    for (int row = 0; row < kBlock; ++row) {
      float sum = out[block * kBlock + row];
      for (int slot = 0; slot < kTile; ++slot) {
        sum += tables[slot][codes[slot * kBlock + row]];
      }
      out[block * kBlock + row] = sum;
    }
  }
}
// end: tile

}  // namespace steps

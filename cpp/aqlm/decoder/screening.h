// precision="fast" for a head: scores every row by its high nibbles, and reads whole
// only the rows that a sampler might choose.
#pragma once

#include "decoder/table.h"

namespace aqlm::decoder {

// The head's input, rounded to bytes for two groups of the table.
struct alignas(32) RoundedPair {
  int8_t halves[2][2][kTableGroup / 2];  // [half of a group][group][feature]
  int32_t starts[2][4];  // Of a group's four partial sums: what nibbles leave out.
  float steps[2][4];     // Each four times.
};

inline int64_t pairs_of(const ByteTable& table) {
  return divide_up(table.groups, 2);
}

// The table is in nibbles or planes, and x is padded with zeros to whole pairs.
void round_input(const ByteTable& table, const float* x, RoundedPair* pairs);
void score(const ByteTable& table, const RoundedPair* pairs, Range rows, float* out);

// Returns the score below which a row may keep it for its logit.
float threshold(const ByteTable& table, const float* x, const float* scores);

// Replaces the other scores with logits. `bytes` has room for one row.
void refine(const ByteTable& table, const float* x, float threshold, Range rows,
            int8_t* bytes, float* out);

}  // namespace aqlm::decoder

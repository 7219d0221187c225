#include <algorithm>
#include <cstring>

#include "core/kernels.h"

namespace aqlm {
namespace {

constexpr int64_t kLanes = 8;
using Lanes =
    float __attribute__((vector_size(kLanes * sizeof(float)), aligned(4), may_alias));

constexpr int64_t kTableFloats = kTileColumns * kByteCodes;

int64_t transposed_floats(const Layer& layer) {
  return layer.books * layer.in_group * kByteCodes;
}

// Writes the codebooks as [book][position in the group][code]. Short codebooks repeat,
// so that every byte is a valid code.
void transpose_codebooks(const Layer& layer, float* transposed) {
  for (int64_t book = 0; book < layer.books; ++book) {
    const float* entries = layer.codebooks + book * layer.entries * layer.in_group;
    for (int64_t i = 0; i < layer.in_group; ++i) {
      for (int64_t code = 0; code < kByteCodes; ++code) {
        *transposed++ = entries[(code & (layer.entries - 1)) * layer.in_group + i];
      }
    }
  }
}

// begin: table
// table[code] = the dot product of one input group with that codebook entry.
// Lanes is a vector of eight floats, so each multiplication serves eight codes.
__attribute__((always_inline)) inline void fill_table(const float* group,
                                                      int64_t group_size,
                                                      const float* codebook,
                                                      float* table) {
  constexpr int64_t kVectors = 8;
  for (int64_t code = 0; code < kByteCodes; code += kVectors * kLanes) {
    Lanes sums[kVectors] = {};
    for (int64_t i = 0; i < group_size; ++i) {
      const auto* entries =
          reinterpret_cast<const Lanes*>(&codebook[i * kByteCodes + code]);
      for (int64_t v = 0; v < kVectors; ++v) sums[v] += group[i] * entries[v];
    }
    auto* filled = reinterpret_cast<Lanes*>(&table[code]);
    for (int64_t v = 0; v < kVectors; ++v) filled[v] = sums[v];
  }
}
// end: table

using FillTable = decltype(&fill_table);

void fill_table_portable(const float* group, int64_t group_size, const float* codebook,
                         float* table) {
  fill_table(group, group_size, codebook, table);
}

#if defined(__x86_64__)
__attribute__((target("avx2,fma"))) void fill_table_avx2(const float* group,
                                                         int64_t group_size,
                                                         const float* codebook,
                                                         float* table) {
  fill_table(group, group_size, codebook, table);
}
#endif

FillTable best_fill_table() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    return fill_table_avx2;
#endif
  return fill_table_portable;
}

// begin: lookup
// Adds one tile's lookups to the sums of one block of rows. Eight rows go together:
// one load brings their eight codes, and their eight additions overlap.
__attribute__((noinline)) void add_block(const uint8_t* codes, const float* tables,
                                         float* sums) {
  for (int64_t row = 0; row < kBlockRows; row += 8) {
    float partial[8] = {};
    const uint8_t* next = &codes[row];
    const float* table = tables;
#pragma GCC unroll 1
    for (int64_t column = 0; column < kTileColumns; ++column) {
      uint64_t eight;
      std::memcpy(&eight, next, sizeof(eight));
      for (int i = 0; i < 8; ++i)
        partial[i] += table[static_cast<uint8_t>(eight >> 8 * i)];
      next += kBlockRows;
      table += kByteCodes;
    }
    for (int i = 0; i < 8; ++i) sums[row + i] += partial[i];
  }
}
// end: lookup

// begin: tiles
// Sixteen tables are 16 KB: they stay in the L1 cache while every row visits them.
void sum_token(const Layer& layer, const Share& share, const float* x,
               const float* codebooks, float* tables, float* sums) {
  const FillTable fill = best_fill_table();
  const auto* codes = static_cast<const uint8_t*>(layer.codes);
  for (int64_t tile = 0; tile < layer.tiles(); ++tile) {
    for (int64_t slot = 0; slot < kTileColumns; ++slot) {
      const int64_t column = tile * kTileColumns + slot;
      float* table = &tables[slot * kByteCodes];
      if (column < layer.columns()) {
        fill(&x[column / layer.books * layer.in_group], layer.in_group,
             &codebooks[column % layer.books * layer.in_group * kByteCodes], table);
      } else {
        std::fill_n(table, kByteCodes, 0.0f);  // Padding adds nothing.
      }
    }
    for (int64_t block = share.first_block; block < share.end_block; ++block) {
      add_block(&codes[layer.code_offset(tile, block)], tables,
                &sums[block * kBlockRows]);
    }
  }
}
// end: tiles

}  // namespace

int64_t lookup_scratch_floats(const Layer& layer) {
  return kTableFloats + transposed_floats(layer) + layer.blocks() * kBlockRows;
}

void lookup_kernel(const Layer& layer, const Share& share, float* scratch) {
  float* tables = scratch;
  float* codebooks = tables + kTableFloats;
  float* sums = codebooks + transposed_floats(layer);
  transpose_codebooks(layer, codebooks);
  const int64_t first_row = share.first_block * kBlockRows;
  const int64_t end_row = share.end_block * kBlockRows;
  for (int64_t token = 0; token < share.tokens; ++token) {
    std::fill(&sums[first_row], &sums[end_row], 0.0f);
    sum_token(layer, share, share.x + token * layer.in_features(), codebooks, tables,
              sums);
    float* out = share.out + token * layer.out_features();
    for (int64_t row = first_row; row < std::min(end_row, layer.rows); ++row) {
      out[row] = layer.finish(row, sums[row]);
    }
  }
}

}  // namespace aqlm

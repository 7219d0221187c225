// The tables of one token: for each column, the product of its input group with every
// entry of its codebook.
#pragma once

#include "core/call.h"

namespace aqlm {

template <typename Simd>
class Tables {
  using Vector = typename Simd::Vector;

 public:
  static bool suit(const Call& call) {
    return !call.transposed && call.layer.has_byte_codes() && call.layer.out_group == 1;
  }
  static double cost_of_one(const Layer& layer) { return 24.0 * layer.in_group; }

  Tables(const Call& call, Arena& arena)
      : call_(call),
        layer_(call.layer),
        tables_(arena.take(kTileColumns * kByteCodes)),
        codebooks_(arena.take(layer_.books * layer_.in_group * kByteCodes)),
        x_(arena.take(layer_.in_features())) {}

  // Copies the codebooks as [book][position in the group][code]. Short ones repeat, so
  // that every byte is a valid code.
  void read_codebooks() {
    const int64_t size = layer_.in_group, entries = layer_.entries;
    if (size % kLanes == 0 && entries == kByteCodes) {
      return layer_.codebooks.visit([&](auto* from) { transpose_codebooks(from); });
    }
    for (int64_t book = 0; book < layer_.books; ++book) {
      for (int64_t code = 0; code < kByteCodes; ++code) {
        layer_.codebooks.read((book * entries + (code & (entries - 1))) * size, size,
                              &codebooks_[book * size * kByteCodes + code], kByteCodes);
      }
    }
  }

  void read_token(int64_t token) {
    call_.x.read(token * layer_.in_features(), layer_.in_features(), x_);
  }

  // Returns the sixteen tables of a tile. Those of padding columns hold zeros.
  const float* fill(int64_t tile) { return fill<fill_tables>(tile); }

  template <auto kFillTables>
  const float* fill(int64_t tile) {
    const int64_t first = tile * kTileColumns, size = layer_.in_group;
    const int64_t books = layer_.books;
    const int64_t used = std::min(kTileColumns, layer_.columns() - first);
    // One codebook at a time, since the L1 cache has no room for more.
    for (int64_t start = 0; start < std::min(books, used); ++start) {
      const float* codebook = &codebooks_[(first + start) % books * size * kByteCodes];
      const float* group = &x_[(first + start) / books * size];
      kFillTables(group, divide_up(used - start, books), size, codebook,
                  &tables_[start * kByteCodes], books * kByteCodes);
    }
    std::fill(&tables_[used * kByteCodes], &tables_[kTileColumns * kByteCodes], 0.0f);
    return tables_;
  }

 private:
  // begin: table
  // table[code] = the dot product of one input group with that codebook entry.
  // A Vector is eight floats, so each multiplication serves eight codes.
  static void fill_table(const float* group, int64_t size, const float* codebook,
                         float* table) {
    for (int64_t code = 0; code < kByteCodes; code += 8 * kLanes) {
      Vector sums[8] = {};
      for (int64_t i = 0; i < size; ++i) {
        const Vector input = Simd::splat(group[i]);
        const float* entries = &codebook[i * kByteCodes + code];
        for (int v = 0; v < 8; ++v) {
          sums[v] =
              Simd::multiply_add(input, Simd::load(&entries[v * kLanes]), sums[v]);
        }
      }
      for (int v = 0; v < 8; ++v) Simd::store(&table[code + v * kLanes], sums[v]);
    }
  }
  // end: table

  // The tables of `count` neighbouring groups, which lie `stride` floats apart.
  static void fill_tables(const float* groups, int64_t count, int64_t size,
                          const float* codebook, float* tables, int64_t stride) {
    for (int64_t i = 0; i < count; ++i) {
      fill_table(&groups[i * size], size, codebook, &tables[i * stride]);
    }
  }

  template <typename Weight>
  void transpose_codebooks(const Weight* from) {
    const int64_t size = layer_.in_group;
    // In a model they are cold, and the loop below would wait for one line at a time.
    for (int64_t i = 0; i < layer_.books * size * kByteCodes;
         i += kLineBytes / sizeof(Weight)) {
      __builtin_prefetch(&from[i]);
    }
    for (int64_t book = 0; book < layer_.books; ++book) {
      const int64_t start = book * size * kByteCodes;
      for (int64_t i = 0; i < size; i += kLanes) {
        for (int64_t code = 0; code < kByteCodes; code += kLanes) {
          float square[kLanes * kLanes];
          for (int64_t row = 0; row < kLanes; ++row) {
            Simd::store(&square[row * kLanes],
                        Simd::load(&from[start + (code + row) * size + i]));
          }
          Simd::transpose(square, kLanes, &codebooks_[start + i * kByteCodes + code],
                          kByteCodes);
        }
      }
    }
  }

  const Call& call_;
  const Layer& layer_;
  float* tables_;
  float* codebooks_;
  float* x_;
};

}  // namespace aqlm

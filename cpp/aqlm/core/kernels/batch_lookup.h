// Byte codes, for prompts: a table entry is a cache line with the products of sixteen
// tokens, so one lookup serves them all.
#pragma once

#include "core/kernels/multiply.h"
#include "core/kernels/tables.h"

namespace aqlm {

template <typename Simd>
class BatchLookup {
  using Vector = typename Simd::Vector;

 public:
  static double cost(const Call& call) {
    if (!Tables<Simd>::suit(call)) return kNever;
    const Layer& layer = call.layer;
    return (2.4 * layer.rows + 350.0 * layer.in_group) * layer.books *
           divide_up(call.tokens, kBatch);
  }

  BatchLookup(const Call& call, Range blocks, Arena& arena)
      : call_(call),
        layer_(call.layer),
        blocks_(blocks),
        tables_(arena.take(kColumns * kTableFloats)),
        codebooks_(arena.take(layer_.books * kByteCodes * layer_.in_group)),
        group_(arena.take(layer_.in_group * kBatch)),
        sums_(arena.take(blocks.size() * kBlockRows * kBatch)) {}

  void run(MutableFloats out) {
    read_codebooks();
    const auto* codes = static_cast<const uint8_t*>(layer_.codes);
    for (int64_t token = 0; token < call_.tokens; token += kBatch) {
      std::fill_n(sums_, blocks_.size() * kBlockRows * kBatch, 0.0f);
      for (int64_t column = 0; column < layer_.columns(); column += kColumns) {
        fill_tables(token, column);
        for (int64_t block = blocks_.first; block < blocks_.end; ++block) {
          add_block(&codes[layer_.code_offset(column / kTileColumns, block) +
                           column % kTileColumns * kBlockRows],
                    tables_, &sums_[(block - blocks_.first) * kBlockRows * kBatch]);
        }
      }
      finish_batch(call_, token, outputs_of(layer_, blocks_), sums_, out);
    }
  }

 private:
  static constexpr int64_t kTableFloats = kByteCodes * kBatch;
  static constexpr int64_t kColumns = 8;  // Their tables, 128 KB, stay in the L2 cache.

  // Short codebooks repeat, so that every byte is a valid code.
  void read_codebooks() {
    const int64_t floats = layer_.entries * layer_.in_group;
    const int64_t repeats = kByteCodes / layer_.entries;
    for (int64_t copy = 0; copy < layer_.books * repeats; ++copy) {
      layer_.codebooks.read(copy / repeats * floats, floats,
                            &codebooks_[copy * floats]);
    }
  }

  void fill_tables(int64_t token, int64_t first) {
    const int64_t size = layer_.in_group;
    const int64_t used = std::min(kColumns, layer_.columns() - first);
    for (int64_t slot = 0; slot < used; ++slot) {
      const int64_t group = (first + slot) / layer_.books;
      const int64_t book = (first + slot) % layer_.books;
      if (book == 0)
        read_batch(call_, token, {group * size, (group + 1) * size}, group_);
      multiply<Simd, false>(
          {&codebooks_[book * kByteCodes * size], kByteCodes, size, size, 1}, group_,
          &tables_[slot * kTableFloats]);
    }
    std::fill(&tables_[used * kTableFloats], &tables_[kColumns * kTableFloats], 0.0f);
  }

  static void add_block(const uint8_t* codes, const float* tables, float* sums) {
    for (int64_t row = 0; row < kBlockRows; ++row, sums += kBatch) {
      Vector low = Simd::load(sums), high = Simd::load(sums + kLanes);
      for (int64_t slot = 0; slot < kColumns; ++slot) {
        const int64_t code = codes[slot * kBlockRows + row];
        const float* entry = &tables[slot * kTableFloats + code * kBatch];
        low = low + Simd::load(entry);
        high = high + Simd::load(entry + kLanes);
      }
      Simd::store(sums, low);
      Simd::store(sums + kLanes, high);
    }
  }

  const Call& call_;
  const Layer& layer_;
  Range blocks_;
  float* tables_;
  float* codebooks_;
  float* group_;
  float* sums_;
};

}  // namespace aqlm

// One token at a time with no tables: a code costs one vector load from its codebook.
// This serves codebooks too large to tabulate, and layers too small to repay a table.
#pragma once

#include "core/call.h"

namespace aqlm {

template <typename Simd>
class Gather {
  using Vector = typename Simd::Vector;

 public:
  static double cost(const Call& call) {
    const Layer& layer = call.layer;
    if (call.transposed || layer.in_group % kLanes != 0) return kNever;
    return (layer.has_byte_codes() ? 1.3 : 2.8) * layer.out_features() * layer.books *
           (layer.in_group / kLanes) * call.tokens;
  }

  Gather(const Call& call, Range blocks, Arena& arena)
      : call_(call),
        layer_(call.layer),
        blocks_(blocks),
        x_(arena.take(layer_.in_features())),
        sums_(arena.take(kBlockRows * layer_.out_group)) {}

  void run(MutableFloats out) {
    for (int64_t token = 0; token < call_.tokens; ++token) {
      call_.x.read(token * layer_.in_features(), layer_.in_features(), x_);
      for (int64_t block = blocks_.first; block < blocks_.end; ++block) {
        layer_.codebooks.visit([&](auto* codebooks) {
          layer_.has_byte_codes() ? sum_block<uint8_t>(block, codebooks)
                                  : sum_block<uint16_t>(block, codebooks);
        });
        finish(layer_, token, outputs_of(layer_, {block, block + 1}), sums_, 1, out);
      }
    }
  }

 private:
  static constexpr int kRows = 8;  // Their loads miss the cache side by side.

  template <typename Code, typename Weight>
  __attribute__((noinline)) void sum_block(int64_t block, const Weight* codebooks) {
    auto add = &Gather::add_tile<0, Code, Weight>;
    if (layer_.entries == 1 << 8 * sizeof(Code) && layer_.out_group == 1) {
      if (layer_.in_group == 8) add = &Gather::add_tile<8, Code, Weight>;
      if (layer_.in_group == 16) add = &Gather::add_tile<16, Code, Weight>;
    }
    for (int64_t part = 0; part < layer_.out_group; ++part) {
      Vector sums[kBlockRows] = {};
      for (int64_t tile = 0; tile < layer_.tiles(); ++tile) {
        const Code* codes =
            static_cast<const Code*>(layer_.codes) + layer_.code_offset(tile, block);
        if (tile + 1 < layer_.tiles()) {  // Too far off for the CPU to guess.
          const Code* next = codes + layer_.code_offset(1, 0);
          for (int64_t i = 0; i < kBlockCodes; i += kLineBytes / sizeof(Code)) {
            __builtin_prefetch(&next[i], 0, 0);
          }
        }
        (this->*add)(tile, codes, &codebooks[part * layer_.in_group], sums);
      }
      for (int64_t row = 0; row < kBlockRows; ++row) {
        sums_[row * layer_.out_group + part] = Simd::sum(sums[row]);
      }
    }
  }

  // A kGroup other than 0 promises full-width codes and groups of 1 x kGroup, which
  // leaves one shift between a code and its entry.
  template <int64_t kGroup, typename Code, typename Weight>
  __attribute__((noinline)) void add_tile(int64_t tile, const Code* codes,
                                          const Weight* codebooks, Vector* sums) {
    const int64_t first = tile * kTileColumns;
    const int64_t used = std::min(kTileColumns, layer_.columns() - first);
    const int64_t size = kGroup ? kGroup : layer_.in_group;
    const int64_t stride = kGroup ? kGroup : layer_.entry_floats();
    const int64_t mask = kGroup ? -1 : layer_.entries - 1;
    const float* groups[kTileColumns];
    const Weight* books[kTileColumns];
    int64_t group = first / layer_.books, book = first % layer_.books;
    for (int64_t slot = 0; slot < used; ++slot) {
      groups[slot] = &x_[group * size];
      books[slot] = &codebooks[book * layer_.entries * stride];
      if (++book == layer_.books) book = 0, ++group;
    }
    for (int64_t row = 0; row < kBlockRows; row += kRows) {
      Vector partial[kRows] = {};
      for (int64_t slot = 0; slot < used; ++slot) {
        for (int64_t i = 0; i < size; i += kLanes) {
          const Vector input = Simd::load(&groups[slot][i]);
          for (int r = 0; r < kRows; ++r) {
            const int64_t code = codes[slot * kBlockRows + row + r] & mask;
            const Vector weights = Simd::load(&books[slot][code * stride + i]);
            partial[r] = Simd::multiply_add(input, weights, partial[r]);
          }
        }
      }
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) sums[row + r] = sums[row + r] + partial[r];
    }
  }

  const Call& call_;
  const Layer& layer_;
  Range blocks_;
  float* x_;
  float* sums_;
};

}  // namespace aqlm

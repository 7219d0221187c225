// Byte codes, one token at a time: a code costs one load from a float table.
#pragma once

#include "core/kernels/tables.h"

namespace aqlm {

template <typename Simd>
class Lookup {
 public:
  static double cost(const Call& call) {
    if (!Tables<Simd>::suit(call)) return kNever;
    const Layer& layer = call.layer;
    return (0.6 * layer.rows + Tables<Simd>::cost_of_one(layer)) * layer.books *
           call.tokens;
  }

  Lookup(const Call& call, Range blocks, Arena& arena)
      : call_(call),
        layer_(call.layer),
        blocks_(blocks),
        tables_(call, arena),
        sums_(arena.take(blocks.size() * kBlockRows)) {}

  void run(MutableFloats out) {
    tables_.read_codebooks();
    for (int64_t token = 0; token < call_.tokens; ++token) {
      tables_.read_token(token);
      sum_blocks([](int64_t) { return true; });
      finish(layer_, token, outputs_of(layer_, blocks_), sums_, 1, out);
    }
  }

 protected:
  const uint8_t* codes_of(int64_t tile, int64_t block) const {
    return static_cast<const uint8_t*>(layer_.codes) + layer_.code_offset(tile, block);
  }
  float* sums_of(int64_t block) const {
    return &sums_[(block - blocks_.first) * kBlockRows];
  }

  template <typename Wanted>
  void sum_blocks(Wanted wanted) {
    for (int64_t block = blocks_.first; block < blocks_.end; ++block) {
      if (wanted(block)) std::fill_n(sums_of(block), kBlockRows, 0.0f);
    }
    // begin: tiles
    // Sixteen tables are 16 KB: they stay in the L1 cache while every row visits them.
    for (int64_t tile = 0; tile < layer_.tiles(); ++tile) {
      const float* tables = tables_.fill(tile);
      for (int64_t block = blocks_.first; block < blocks_.end; ++block) {
        if (wanted(block))
          Simd::add_lookups(codes_of(tile, block), tables, sums_of(block));
      }
    }
    // end: tiles
  }

  const Call& call_;
  const Layer& layer_;
  Range blocks_;
  Tables<Simd> tables_;
  float* sums_;
};

}  // namespace aqlm

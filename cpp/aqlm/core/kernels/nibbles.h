// precision="fast" for 16-entry codebooks: one byte shuffle looks a code up for a whole
// block of rows.
//
// Workers divide a prompt's tokens, or one token's columns, so no table is filled
// twice.
#pragma once

#include "core/kernels/lookup.h"
#include "core/kernels/nibble_tables.h"
#include "core/narrow.h"

namespace aqlm {

template <typename Simd>
class Nibbles {
  using Vector = typename Simd::Vector;

 public:
  // The error is predicted from an average, which takes many rows.
  static double cost(const Call& call) {
    const Layer& layer = call.layer;
    if (!call.fast || !layer.narrow_books || !Tables<Simd>::suit(call) ||
        layer.rows < 64) {
      return kNever;
    }
    return Simd::kCyclesPerByte * (layer.rows + 55.0 * layer.in_group) * layer.books *
           call.tokens;
  }

  Nibbles(const Call& call, Range parts, Arena& arena)
      : call_(call),
        layer_(call.layer),
        parts_(parts),
        rows_(layer_.blocks() * kBlockRows),
        together_(std::min<int64_t>(call.tokens, Simd::kTokensTogether)),
        filler_(layer_, arena),
        sums_(arena.take(together_ * rows_)),
        gains_(arena.take(rows_)),
        merged_(arena.take(merged_floats(layer_))),
        exact_scratch_(arena.take(kExact.scratch_floats(call, layer_.blocks()))) {
    for (int64_t t = 0; t < together_; ++t) {
      tables_[t] = NibbleTables<Simd>::take(layer_, arena);
    }
  }

  // If the call is sliced, each slice's sums and its Rounding are left for join().
  void run(MutableFloats out) {
    const Rounding start{filler_.read_codebooks(), 0};
    if (const int64_t slices = call_.slices) {
      for (int64_t slice = parts_.first; slice < parts_.end; ++slice) {
        float* sums = call_.shared + slice * slice_floats(layer_);
        Rounding rounding = start;
        sum({0, 1},
            {slice_start(layer_, slice, slices),
             slice_start(layer_, slice + 1, slices)},
            sums, &rounding);
        std::memcpy(&sums[rows_], &rounding, sizeof(rounding));
      }
      return;
    }
    const float gain = read_gains();
    for (int64_t first = parts_.first; first < parts_.end; first += together_) {
      const Range tokens = parts_.piece(first, together_);
      Rounding roundings[Simd::kTokensTogether];
      std::fill_n(roundings, tokens.size(), start);
      sum(tokens, {0, layer_.groups}, sums_, roundings);
      for (int64_t t = 0; t < tokens.size(); ++t) {
        conclude(first + t, &sums_[t * rows_], roundings[t], gain, out);
      }
    }
  }

  static int64_t shared_floats(const Call& call) {
    return call.slices * slice_floats(call.layer);
  }

  static bool join(const Call& call, float* scratch, MutableFloats out) {
    float* slices = call.shared;
    Arena arena(scratch);
    Nibbles worker(call, {0, 0}, arena);
    Rounding total{0, 0};
    for (int64_t slice = 0; slice < call.slices; ++slice) {
      const float* sums = &slices[slice * slice_floats(call.layer)];
      for (int64_t i = 0; slice > 0 && i < worker.rows_; i += kLanes) {
        Simd::store(&slices[i], Simd::load(&slices[i]) + Simd::load(&sums[i]));
      }
      Rounding rounding;
      std::memcpy(&rounding, &sums[worker.rows_], sizeof(rounding));
      total = {total.offset + rounding.offset, total.variance + rounding.variance};
    }
    worker.conclude(0, slices, total, worker.read_gains(), out);
    return false;
  }

 private:
  static constexpr Kernel kExact = kernel_of<Lookup<Simd>>("lookup");
  static constexpr int64_t kFirstCodes = 2048;

  void sum(Range tokens, Range slice, float* sums, Rounding* roundings) {
    // The lookups fetch ahead of themselves. These codes arrive while tables are
    // filled.
    const int64_t offset =
        layer_.code_offset(slice.first * layer_.books / kTileColumns, 0);
    const int64_t head =
        std::min(kFirstCodes, layer_.code_offset(layer_.tiles(), 0) - offset);
    for (int64_t i = 0; i < head; i += kLineBytes) {
      __builtin_prefetch(static_cast<const uint8_t*>(layer_.codes) + offset + i);
    }
    std::fill_n(sums, tokens.size() * rows_, 0.0f);
    for (int64_t start = slice.first; start < slice.end; start += kChunkGroups) {
      const Range groups = slice.piece(start, kChunkGroups);
      for (int64_t t = 0; t < tokens.size(); ++t) {
        const int64_t group = (tokens.first + t) * layer_.groups + groups.first;
        filler_.fill(call_.x, group * layer_.in_group, groups.size(), tables_[t],
                     roundings[t]);
      }
      const int64_t first = start * layer_.books / kTileColumns;
      const int64_t end = divide_up(groups.end * layer_.books, kTileColumns);
      constexpr int64_t step = Simd::kTilesTogether;
      for (int64_t tile = first; tile < end; tile += step) {
        Simd::add_nibble_lookups(
            {static_cast<const uint8_t*>(layer_.codes) + layer_.code_offset(tile, 0),
             std::min(step, end - tile), layer_.blocks(), tables_,
             (tile - first) * kTileColumns, sums},
            tokens.size());
      }
    }
  }

  // Squares the rows' scales. Returns a bound on the outputs' squared error over the
  // variance of one sum.
  float read_gains() {
    layer_.scales.read(0, layer_.rows, gains_);
    std::fill(&gains_[layer_.rows], &gains_[rows_], 0.0f);
    Vector total = {}, largest = {};
    for (int64_t i = 0; i < rows_; i += kLanes) {
      const Vector gain = Simd::load(&gains_[i]) * Simd::load(&gains_[i]);
      Simd::store(&gains_[i], gain);
      total = total + gain, largest = Simd::max(largest, gain);
    }
    const float all = Simd::sum(total), peak = Simd::largest(largest);
    return with_spread(all, std::sqrt(peak) * std::sqrt(all), peak);
  }

  // Stores a token's outputs, unless they are too small for the rounding that they
  // carry, as when large products cancel. Then, or beyond a float's range, float tables
  // serve.
  void conclude(int64_t token, float* sums, Rounding rounding, float gain,
                MutableFloats out) {
    Vector squares = {};
    for (int64_t i = 0; i < rows_; i += kLanes) {
      const Vector sum = Simd::load(&sums[i]) + Simd::splat(rounding.offset);
      Simd::store(&sums[i], sum);
      squares = squares + sum * sum * Simd::load(&gains_[i]);
    }
    if (rounding.variance > 1e-30f && gain > 1e-30f &&
        keeps_promise(gain * rounding.variance, Simd::sum(squares))) {
      return finish(layer_, token, {0, layer_.rows}, sums, 1, out);
    }
    const Call one = one_token(merged(call_, merged_), token);
    kExact.run(one, {0, layer_.blocks()}, exact_scratch_,
               out.from(token * layer_.rows));
  }

  const Call& call_;
  const Layer& layer_;
  Range parts_;
  int64_t rows_;  // With the last block's padding.
  int64_t together_;
  NibbleTables<Simd> filler_;
  float* sums_;
  float* gains_;
  float* merged_;
  float* exact_scratch_;
  RoundedTables tables_[Simd::kTokensTogether];
};

template <typename Simd>
constexpr Kernel nibble_kernel() {
  Kernel kernel = kernel_of<Nibbles<Simd>>("nibbles");
  kernel.reads_narrow_codes = true;
  kernel.shared_floats = Nibbles<Simd>::shared_floats;
  kernel.join = Nibbles<Simd>::join;
  return kernel;
}

}  // namespace aqlm

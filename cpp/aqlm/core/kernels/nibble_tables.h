// The tables of 16-entry codebooks, rounded to bytes: each fills one 16-byte register.
#pragma once

#include "core/kernels/multiply.h"
#include "core/narrow.h"

namespace aqlm {

// The tables of one token for a chunk of kChunkGroups input groups. A vector's lanes
// are groups, so finding each table's extremes takes no work across lanes.
template <typename Simd>
class NibbleTables {
  using Vector = typename Simd::Vector;
  static constexpr int kWidth = sizeof(Vector) / sizeof(float);

 public:
  NibbleTables(const Layer& layer, Arena& arena)
      : layer_(layer),
        codebooks_(arena.take(2 * layer.books * kNibbleCodes * layer.in_group)),
        x_(arena.take(kChunkGroups * layer.in_group)),
        batch_(arena.take(kChunkGroups * layer.in_group)),
        products_(arena.take(2 * layer.books * kNibbleCodes * kChunkGroups)),
        middles_(arena.take(2 * layer.books * kChunkGroups)),
        reaches_(arena.take(2 * layer.books * kChunkGroups)) {}

  static RoundedTables take(const Layer& layer, Arena& arena) {
    const auto bytes = [&](int64_t count) { return arena.take<int8_t>(count); };
    const int64_t columns = layer.books * kChunkGroups;
    return {{bytes(columns * kNibbleCodes), bytes(columns * kNibbleCodes)},
            {bytes(columns), bytes(columns)},
            0};
  }

  // Returns 0, or NaN if an entry is not finite, which rounding would hide.
  float read_codebooks() {
    const int64_t book = kNibbleCodes * layer_.in_group;
    const int64_t stored = layer_.narrow_books * book;
    layer_.narrow_codebooks.visit([&](auto* from) {
      for (int64_t i = 0; i < stored; i += kWidth) {
        Simd::store(&codebooks_[i], Simd::load(&from[i]));
      }
    });
    std::fill(&codebooks_[stored], &codebooks_[2 * layer_.books * book], 0.0f);
    Vector probe = {};
    for (int64_t i = 0; i < stored; i += 2 * kWidth) {
      probe =
          probe + (Simd::load(&codebooks_[i]) + Simd::load(&codebooks_[i + kWidth]));
    }
    return 0 * Simd::sum(probe);
  }

  // `first` is the place in x of the chunk's first feature. Groups past the last of
  // `groups` get tables of zeros.
  void fill(const Floats& x, int64_t first, int64_t groups, RoundedTables& tables,
            Rounding& rounding) {
    read_groups(x, first, groups);
    const int64_t size = layer_.in_group;
    const Matrix entries{codebooks_, 2 * layer_.books * kNibbleCodes, size, size, 1};
    if constexpr (kWidth == kBatch) {
      Simd::multiply(entries, batch_, products_);
    } else {
      multiply<Simd, false>(entries, batch_, products_);
    }
    tables.unit = measure();
    Vector offset = {}, squares = {};
    for (int64_t book = 0; book < 2 * layer_.books; ++book) {
      for (int64_t group = 0; group < kChunkGroups; group += kWidth) {
        round_tables(book, group, tables, offset, squares);
      }
    }
    rounding.offset += Simd::sum(offset);
    rounding.variance += Simd::sum(squares) / 12;
  }

 private:
  static_assert(kChunkGroups == kBatch);
  // This leaves room in a byte for rounding the entry, and for rounding the middle.
  static constexpr float kLargestEntry = 126;
  static constexpr float kLargestWeight = 126;
  // Rounding may add one to each of a tile's 32 weights. At 255 its sum fills 16 bits.
  static constexpr float kTotalWeight = 255 - 2 * kTileColumns;
  static constexpr float kLeastUnit = 1e-18f;
  static constexpr float kRounder = 0x1.8p23f;  // Adding it leaves no fraction.

  void read_groups(const Floats& x, int64_t first, int64_t groups) {
    const int64_t size = layer_.in_group;
    x.read(first, groups * size, x_);
    std::fill(&x_[groups * size], &x_[kChunkGroups * size], 0.0f);
    int64_t i = 0;
    if constexpr (kWidth == kLanes) {
      for (; i + kLanes <= size; i += kLanes) {
        for (int64_t group = 0; group < kChunkGroups; group += kLanes) {
          Simd::transpose(&x_[group * size + i], size, &batch_[i * kBatch + group],
                          kBatch);
        }
      }
    }
    for (; i < size; ++i) {
      for (int64_t group = 0; group < kChunkGroups; ++group) {
        batch_[i * kBatch + group] = x_[group * size + i];
      }
    }
  }

  const float* products_of(int64_t book, int64_t group) const {
    return &products_[book * kNibbleCodes * kChunkGroups + group];
  }

  // Finds each table's middle and least scale, and returns the least unit that serves.
  float measure() {
    const int64_t pairs = layer_.books;
    float totals[kChunkGroups], peaks[kChunkGroups];
    for (int64_t group = 0; group < kChunkGroups; group += kWidth) {
      Vector total = {}, peak = {};
      for (int64_t book = 0; book < 2 * pairs; ++book) {
        const float* products = products_of(book, group);
        Vector low = Simd::load(products), high = low;
#pragma GCC unroll 15
        for (int code = 1; code < kNibbleCodes; ++code) {
          const Vector product = Simd::load(&products[code * kChunkGroups]);
          low = Simd::min(low, product), high = Simd::max(high, product);
        }
        const Vector middle = (low + high) * Simd::splat(0.5f);
        // The margin keeps the middle, counted in scales, within a float's digits.
        const Vector margin =
            Simd::max(middle, Vector{} - middle) * Simd::splat(0x1p-12f);
        const Vector reach = (high - middle + margin) * Simd::splat(1 / kLargestEntry);
        Simd::store(&middles_[book * kChunkGroups + group], middle);
        Simd::store(&reaches_[book * kChunkGroups + group], reach);
        total = total + reach, peak = Simd::max(peak, reach);
      }
      Simd::store(&totals[group], total), Simd::store(&peaks[group], peak);
    }
    float unit = std::max(
        kLeastUnit, *std::max_element(peaks, peaks + kChunkGroups) / kLargestWeight);
    // A group that lies in two tiles counts fully in both.
    for (int64_t tile = 0, group = 0; tile < pairs; ++tile) {
      const int64_t end = (tile + 1) * kTileColumns;
      float total = 0;
      while ((group + 1) * pairs <= end && group < kChunkGroups)
        total += totals[group++];
      if (group * pairs < end) total += totals[group];
      unit = std::max(unit, total / kTotalWeight);
    }
    return unit;
  }

  // A table's scale is a whole number of units, so that a tile is summed in integers.
  void round_tables(int64_t book, int64_t group, RoundedTables& tables, Vector& offset,
                    Vector& squares) {
    const Vector rounder = Simd::splat(kRounder), unit = Simd::splat(tables.unit);
    const Vector reach = Simd::load(&reaches_[book * kChunkGroups + group]);
    const Vector weight = (reach / unit + Simd::splat(0.5001f)) + rounder;
    const Vector scale = (weight - rounder) * unit, factor = Simd::splat(1) / scale;
    const Vector middle = Simd::load(&middles_[book * kChunkGroups + group]);
    const Vector shift = rounder - (middle * factor + rounder);
    offset = offset - shift * scale;
    // Tables of zeros lose nothing.
    squares = squares + scale * Simd::min(scale, reach * Simd::splat(0x1p20f));

    const int64_t pairs = layer_.books, column = group * pairs + book / 2;
    Simd::round_nibble_tables(products_of(book, group), factor, shift,
                              &tables.entries[book % 2][column * kNibbleCodes],
                              pairs * kNibbleCodes);
    float weights[kWidth];
    Simd::store(weights, weight);
    int8_t* bytes = &tables.weights[book % 2][column];
#pragma GCC unroll 8
    for (int lane = 0; lane < kWidth; ++lane) {
      bytes[lane * pairs] = bit_cast<uint32_t>(weights[lane]) & 127;
    }
  }

  const Layer& layer_;
  float* codebooks_;
  float* x_;
  float* batch_;
  float* products_;  // [book][code][group]
  float* middles_;   // [book][group]
  float* reaches_;   // [book][group]
};

}  // namespace aqlm

// Turns codes into rotated weights of 16 bits, for the integer kernel.
#pragma once

#include "core/kernels/rotation.h"

namespace aqlm {

template <typename Simd>
class Unpacker {
  using Octet = int16_t __attribute__((vector_size(2 * kOctet), may_alias));

 public:
  static bool suits(const Layer& layer) {
    return layer.in_group % kOctet == 0 &&
           layer.books * layer.in_group <= kMostTables * kOctet;
  }

  // It is to be given `blocks` in their order, and each one's spans in theirs.
  Unpacker(const Layer& layer, Range blocks, Arena& arena)
      : layer_(layer),
        blocks_(blocks),
        pieces_(layer.in_group / kOctet),
        entries_(arena.take(layer.books * kByteCodes * layer.in_group)),
        tables_(arena.take<Octet>(layer.books * kByteCodes * pieces_)),
        unpacked_(arena.take<Unpacked>(1)) {}

  // Returns the unit of the weights. Short codebooks repeat, so that every byte is a
  // valid code.
  float round_codebooks() {
    const int64_t stored = layer_.entries * layer_.in_group;
    const int64_t book_floats = kByteCodes * layer_.in_group;
    float reach = 0;
    for (int64_t book = 0; book < layer_.books; ++book) {
      float* entries = &entries_[book * book_floats];
      for (int64_t copy = 0; copy < book_floats; copy += stored) {
        layer_.codebooks.read(book * stored, stored, &entries[copy]);
      }
      const Measures measures = rotate<Simd, false>(entries, book_floats);
      reach += measures.peak + 0 * measures.squares;  // A NaN spoils every token.
    }
    const float unit = reach / (kLargestSum - kMostTables);
    Simd::round_to_words(entries_, layer_.books * book_floats, 1 / unit,
                         reinterpret_cast<int16_t*>(tables_));
    return unit;
  }

  __attribute__((noinline)) const Unpacked& unpack(int64_t block, int64_t span) {
    const int64_t all = layer_.in_features() / kOctet;
    const Range octets = Range{0, all}.piece(span * kSpanOctets, kSpanOctets);
    const int64_t books = layer_.books, pieces = pieces_;
    const int64_t tile_codes = layer_.code_offset(1, 0);
    const auto* codes = static_cast<const uint8_t*>(layer_.codes);
    const auto column_at = [&](uint64_t column, int64_t block) {
      return &codes[column / kTileColumns * tile_codes + block * kBlockCodes +
                    column % kTileColumns * kBlockRows];
    };
    // Where each code's entry lies in the tables. Vectors find that for many at once.
    alignas(kLineBytes) uint16_t places[kSpanOctets * kMostTables][kBlockRows];
    uint64_t first = octets.first / pieces * books, piece = octets.first % pieces;
    for (int64_t octet = 0; octet < octets.size(); ++octet) {
#pragma GCC unroll 1
      for (int64_t book = 0; book < books; ++book) {
        Simd::widen_codes(column_at(first + book, block), pieces * sizeof(Octet),
                          (book * kByteCodes * pieces + piece) * sizeof(Octet),
                          places[octet * books + book]);
      }
      if (++piece == static_cast<uint64_t>(pieces)) piece = 0, first += books;
    }
    auto* to = reinterpret_cast<Octet*>(unpacked_->weights);
    const auto* tables = reinterpret_cast<const char*>(tables_);
    // The next span lies in other tiles, where no CPU would look for it.
    const bool is_last = octets.end == all;
    const int64_t next_block = std::min(block + is_last, blocks_.end - 1);
    const uint64_t columns = layer_.columns();
    uint64_t next = is_last ? 0 : first;
    for (int64_t octet = 0; octet < octets.size(); ++octet, to += kBlockRows) {
      for (int64_t book = 0; book < books && next < columns; book += 2, next += 2) {
        __builtin_prefetch(column_at(next, next_block));
      }
      // So that the usual counts are unrolled.
      books == 4   ? add_entries(&places[octet * 4], 4, tables, to)
      : books == 2 ? add_entries(&places[octet * 2], 2, tables, to)
                   : add_entries(&places[octet * books], books, tables, to);
    }
    std::fill_n(to, (kSpanOctets - octets.size()) * kBlockRows, Octet{});
    mix_octets<Simd>(*unpacked_, rotated_features(layer_, span));
    return *unpacked_;
  }

 private:
  static constexpr int64_t kMostTables = 16;  // Of 256 octets. 16 bits address them.

  // begin: unpack
  // Eight weights of each of 32 rows. An Octet is a vector of eight 16-bit integers, so
  // a code costs one load and one addition.
  __attribute__((always_inline)) static void add_entries(
      const uint16_t (*places)[kBlockRows], int64_t books, const char* tables,
      Octet* to) {
#pragma GCC unroll 16
    for (int row = 0; row < kBlockRows; row += 2) {
      Octet first = {}, second = {};
      for (int64_t book = 0; book < books; ++book) {
        uint32_t both;
        std::memcpy(&both, &places[book][row], sizeof both);
        first += *reinterpret_cast<const Octet*>(tables + (both & 0xffff));
        second += *reinterpret_cast<const Octet*>(tables + (both >> 16));
      }
      to[Unpacked::place(row)] = first, to[Unpacked::place(row + 1)] = second;
    }
  }
  // end: unpack

  const Layer& layer_;
  Range blocks_;
  int64_t pieces_;  // Octets in an input group.
  float* entries_;
  Octet* tables_;  // [book][code][piece]
  Unpacked* unpacked_;
};

}  // namespace aqlm

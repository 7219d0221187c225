#include "core/instruction_sets/avx512.h"

#if defined(__x86_64__)
#include "core/instruction_sets/vnni.h"

namespace aqlm::avx512 {
namespace {

constexpr int kBytes = 64;  // In a register.
constexpr int64_t kAhead = 2048;
constexpr int kRows = 16;  // A register holds four columns of this many.

// From four columns of a block: the four bytes of each row, from row `first` on.
constexpr std::array<uint8_t, kBytes> by_row(int first) {
  std::array<uint8_t, kBytes> indices{};
  for (int i = 0; i < kBytes; ++i) indices[i] = i % 4 * kBlockRows + first + i / 4;
  return indices;
}
constexpr std::array<uint8_t, kBytes> kOrders[] = {by_row(0), by_row(kRows)};

// One permute reads the tables of four columns, and one dot product weighs and adds a
// row's four values.
template <int kTokens>
AQLM_VNNI void add_tokens(const NibbleTile& tile) {
  constexpr int kQuads = kTileColumns / 4;
  // Copied side by side, so that one register addresses them all.
  struct Quad {
    __m512i entries[kTokens][2];
    int32_t weights[kTokens][2];
  } quads[kTilesTogether * kQuads];
  for (int quad = 0; quad < tile.tiles * kQuads; ++quad) {
    const int64_t column = tile.column + 4 * quad;
    for (int t = 0; t < kTokens; ++t) {
      for (const int half : {0, 1}) {
        const RoundedTables& from = tile.tables[t];
        std::memcpy(&quads[quad].weights[t][half], &from.weights[half][column], 4);
        quads[quad].entries[t][half] =
            _mm512_loadu_si512(&from.entries[half][column * kNibbleCodes]);
      }
    }
  }
  const __m512i nibble = _mm512_set1_epi8(15), starts = _mm512_set1_epi32(0x30201000);
  const int64_t rows = tile.blocks * kBlockRows, count = tile.tiles * kQuads;
  for (int64_t row = 0; row < rows; row += kBlockRows) {
    // Each tile is a stream. Near its end, fetch the tile that will take its place.
    const bool is_near_end = (rows - row) * kTileColumns <= kAhead;
    const int64_t ahead = kAhead + is_near_end * (tile.tiles - 1) * rows * kTileColumns;
    __m512i totals[kTokens][2] = {};
#pragma GCC unroll 1
    for (uint64_t quad = 0; quad < static_cast<uint64_t>(count); ++quad) {
      const uint8_t* codes = tile.codes + (quad / kQuads * rows + row) * kTileColumns +
                             quad % kQuads * 2 * kBytes;
      __m512i places[2][2];  // For each half of the bytes, and each run of kRows rows.
#pragma GCC unroll 2
      for (int run = 0; run < 2; ++run) {
        // A prefetch never faults, so the address may lie past the end of the codes.
        asm("prefetcht0 (%0,%1)" : : "r"(codes + run * kBytes), "r"(ahead));
        const __m512i bytes = _mm512_permutex2var_epi8(
            _mm512_loadu_si512(codes), _mm512_loadu_si512(kOrders[run].data()),
            _mm512_loadu_si512(codes + kBytes));
        places[0][run] = (bytes & nibble) | starts;
        places[1][run] = (_mm512_srli_epi16(bytes, 4) & nibble) | starts;
      }
#pragma GCC unroll 16
      for (int i = 0; i < 2 * kTokens; ++i) {
        const int t = i / 2, half = i % 2;
        __m512i entries = quads[quad].entries[t][half];
        asm("" : "+v"(entries));  // Or each permute would load them again.
        const __m512i weights = _mm512_set1_epi32(quads[quad].weights[t][half]);
#pragma GCC unroll 2
        for (int run = 0; run < 2; ++run) {
          add_products(totals[t][run], weights,
                       _mm512_permutexvar_epi8(places[half][run], entries));
        }
      }
    }
#pragma GCC unroll 8
    for (int t = 0; t < kTokens; ++t) {
#pragma GCC unroll 2
      for (int run = 0; run < 2; ++run) {
        float* sums = &tile.sums[t * rows + row + run * kRows];
        _mm512_storeu_ps(sums, _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[t][run]),
                                               _mm512_set1_ps(tile.tables[t].unit),
                                               _mm512_loadu_ps(sums)));
      }
    }
  }
}

}  // namespace

void add_nibble_lookups(const NibbleTile& tile, int64_t tokens) {
  if (tokens == kTokensTogether) return add_tokens<kTokensTogether>(tile);
  int64_t token = 0;
  for (; token + 2 <= tokens; token += 2) add_tokens<2>(tile.from(token));
  if (token < tokens) add_tokens<1>(tile.from(token));
}

}  // namespace aqlm::avx512

#endif

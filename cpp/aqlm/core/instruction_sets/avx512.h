// The loops of the planes, nibble and integer kernels, for CPUs with AVX-512 VBMI.
#pragma once

#include "core/integers.h"
#include "core/narrow.h"

namespace aqlm::avx512 {

// How far ahead of itself add_lookups fetches codes.
inline constexpr int64_t kPrefetchBytes = 4096;

// Computes tables as Tables does, and stores each as four planes of 256 bytes: the
// first byte of every float, then the second, and so on.
void fill_planes(const float* groups, int64_t count, int64_t size,
                 const float* codebook, float* tables, int64_t stride);

// Adds one tile's lookups to the sums of `blocks` blocks. The sums have room for an
// even number of blocks, and are in an order of their own until put_in_order.
void add_lookups(const uint8_t* codes, int64_t blocks, const float* tables,
                 float* sums);
void put_in_order(int64_t blocks, float* sums);

// NibbleTables::fill on vectors of 16. `memory` is that of one which read its
// codebooks.
void fill_nibble_tables(const Layer& layer, float* memory, const Floats& x,
                        int64_t first, int64_t groups, RoundedTables& tables,
                        Rounding& rounding);

// The rest needs VNNI too.
inline constexpr int kTokensTogether = 8;
// One core reads several streams from memory faster than it reads one.
inline constexpr int kTilesTogether = 4;
void add_nibble_lookups(const NibbleTile& tile, int64_t tokens);

inline constexpr int kPanelTokens = 8;
void multiply_panel(PanelProduct job);

}  // namespace aqlm::avx512

// Which rows of a head are read whole.
#include "decoder/screening.h"

#include "decoder/vectors.h"

namespace aqlm::decoder {
namespace {

constexpr int64_t kLeastRows = 1024;
// The KL divergence that the scores which remain may add, at a temperature of 1.
constexpr float kDivergence = 0.004f;
constexpr int kBins = 512;
constexpr float kAllRows = -std::numeric_limits<float>::infinity();

// Of a score's error, over a sample of rows.
float variance_of_scores(const ByteTable& table, const float* x) {
  constexpr int64_t kSamples = 64;
  const Scales& scales = scales_of(table);
  // A low nibble is one of 16 values. Without one, only x was rounded, to about 1%.
  const float spread = table.layout == Layout::Planes ? 16 * 16 / 12.0f : 0.5f;
  float total = 0;
  for (int64_t group = 0; group < table.groups; ++group) {
    float squares = 0;
    for (int64_t i = 0; i < kSamples; ++i) {
      const int64_t row = i * table.rows / kSamples;
      const float scale =
          scales[static_cast<uint8_t>(table.exponents[row * table.groups + group])];
      squares += scale * scale;
    }
    const float* inputs = &x[group * kTableGroup];
    total += squares * dot(inputs, inputs, kTableGroup);
  }
  return total * spread / kSamples;
}

struct Extent {
  float low;
  float high;
  bool is_finite;
};

Extent extent_of(const float* scores, int64_t count) {
  typedef float Four __attribute__((vector_size(16)));
  Four lows = Four{} + scores[0], highs = lows, probe = {}, four;
  for (int64_t i = 0; i < count; i += 4) {
    std::memcpy(&four, &scores[std::min(i, count - 4)], sizeof four);
    lows = four < lows ? four : lows, highs = four > highs ? four : highs;
    probe += four * 0;
  }
  return {std::min({lows[0], lows[1], lows[2], lows[3]}),
          std::max({highs[0], highs[1], highs[2], highs[3]}),
          probe[0] + probe[1] + probe[2] + probe[3] == 0};
}

void prefetch_row(const ByteTable& table, int64_t row) {
  const int64_t bytes = table.groups * kTableGroup / 2;
  for (int64_t plane = 0; plane <= (table.layout == Layout::Planes); ++plane) {
    const int8_t* first = table.values + (plane * table.rows + row) * bytes;
    for (int64_t i = 0; i < bytes; i += kLineBytes) __builtin_prefetch(first + i);
    __builtin_prefetch(first + bytes - 1);
  }
  __builtin_prefetch(table.exponents + row * table.groups);
}

}  // namespace

// Errors of variance v in rows that hold a share m of the probability add about m v / 2
// to the divergence, and such a row's probability is expected to be e^(v/2) times what
// its score says. So the less sure the model is, the more rows are read.
float threshold(const ByteTable& table, const float* x, const float* scores) {
  if (table.rows <= kLeastRows) return kAllRows;
  const Extent extent = extent_of(scores, table.rows);
  const float variance = variance_of_scores(table, x);
  const float width = (extent.high - extent.low) / (kBins - 1), factor = 1 / width;
  if (!extent.is_finite || !std::isfinite(variance + width + factor)) return kAllRows;

  int32_t counts[kBins] = {};
  for (int64_t row = 0; row < table.rows; ++row) {
    ++counts[static_cast<int>((extent.high - scores[row]) * factor)];
  }
  float total = 0;
  for (int bin = 0; bin < kBins; ++bin) total += counts[bin] * std::exp(-bin * width);
  float left = kDivergence * total / (variance / 2);
  int64_t rows = table.rows;
  int bin = kBins - 1;
  for (; bin > 0; --bin) {
    if (counts[bin]) left -= counts[bin] * std::exp(variance / 2 - bin * width);
    rows -= counts[bin];
    if (!(left >= 0) || rows < kLeastRows) break;
  }
  return extent.high - (bin + 1) * width;
}

void refine(const ByteTable& table, const float* x, float threshold, Range rows,
            int8_t* bytes, float* out) {
  // The rows lie scattered, so each is fetched while the few before it are multiplied.
  constexpr int64_t kAhead = 4, kBatchRows = 1024;
  int64_t chosen[kBatchRows];
  for (int64_t first = rows.first; first < rows.end; first += kBatchRows) {
    int64_t count = 0;
    for (int64_t row = first; row < rows.piece(first, kBatchRows).end; ++row) {
      chosen[count] = row;
      count += !(out[row] < threshold);
    }
    for (int64_t i = -kAhead; i < count; ++i) {
      if (i + kAhead < count) prefetch_row(table, chosen[i + kAhead]);
      if (i >= 0)
        project(whole_row(table, chosen[i], bytes), x, {0, 1}, &out[chosen[i]]);
    }
  }
}

}  // namespace aqlm::decoder

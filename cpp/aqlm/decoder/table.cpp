#include "decoder/table.h"

#include "decoder/vectors.h"

#if defined(__x86_64__)
#include "core/instruction_sets/intrinsics.h"
#endif

namespace aqlm::decoder {

const Scales& scales_of(const ByteTable& table) {
  static const auto both = [] {
    std::array<Scales, 2> scales;
    for (int exponent = INT8_MIN; exponent <= INT8_MAX; ++exponent) {
      scales[0][static_cast<uint8_t>(exponent)] = std::ldexp(1.0f, exponent);
      scales[1][static_cast<uint8_t>(exponent)] = std::exp2(exponent / 8.0f - 12);
    }
    return scales;
  }();
  return both[table.layout == Layout::Nibbles];
}

namespace {

void join_planes(const ByteTable& table, int64_t at, int8_t* bytes) {
  typedef uint8_t Half __attribute__((vector_size(kTableGroup / 2)));
  Half high, low;
  std::memcpy(&high, table.values + at * sizeof high, sizeof high);
  std::memcpy(&low, table.values + (table.rows * table.groups + at) * sizeof low,
              sizeof low);
  const Half first = high << 4 | (low & 15), second = (high & 240) | low >> 4;
  std::memcpy(bytes, &first, sizeof first);
  std::memcpy(bytes + sizeof first, &second, sizeof second);
}

// Writes the weights of the table's `at`-th group.
AQLM_INLINE void read_group(const ByteTable& table, const Scales& scales, int64_t at,
                            float* weights) {
  const float scale = scales[static_cast<uint8_t>(table.exponents[at])];
  if (table.layout != Layout::Nibbles) {
    int8_t joined[kTableGroup];
    const bool is_split = table.layout == Layout::Planes;
    if (is_split) join_planes(table, at, joined);
    const int8_t* values = is_split ? joined : table.values + at * kTableGroup;
    for (int64_t i = 0; i < kTableGroup; ++i) weights[i] = values[i] * scale;
    return;
  }
  const int8_t* values = table.values + at * kTableGroup / 2;
  for (int64_t i = 0; i < kTableGroup / 2; ++i) {
    weights[i] = static_cast<int8_t>((values[i] & 15) << 4 | 8) * scale;
    weights[kTableGroup / 2 + i] = ((values[i] & -16) | 8) * scale;
  }
}

void project_portable(const ByteTable& table, const float* x, Range rows, float* out) {
  const Scales& scales = scales_of(table);
  for (int64_t row = rows.first; row < rows.end; ++row) {
    float sums[kTableGroup] = {}, weights[kTableGroup];
    for (int64_t group = 0; group < table.groups; ++group) {
      read_group(table, scales, row * table.groups + group, weights);
      for (int64_t i = 0; i < kTableGroup; ++i) {
        sums[i] += weights[i] * x[group * kTableGroup + i];
      }
    }
    out[row] = 0;
    for (const float part : sums) out[row] += part;
  }
}

#if defined(__x86_64__)
// Compilers widen bytes through 16 bits, which is twice the work of this.
AQLM_WIDE AQLM_INLINE __m256i widen_eight(const int8_t* values) {
  return _mm256_cvtepi8_epi32(
      _mm_loadl_epi64(reinterpret_cast<const __m128i*>(values)));
}

template <bool kNibbles>
AQLM_WIDE void project_avx2(const ByteTable& table, const float* x, Range rows,
                            float* out) {
  const Scales& scales = scales_of(table);
  // The nibbles are read without their offset of half a step, which this puts back.
  const Vector half = Vector{} + 0.5f;
  for (int64_t row = rows.first; row < rows.end; ++row) {
    Vector total = {};
    for (int64_t group = 0; group < table.groups; ++group) {
      const int64_t at = row * table.groups + group;
      const int8_t* values = table.values + at * kTableGroup / (kNibbles ? 2 : 1);
      asm("prefetcht0 2048(%0)" : : "r"(values));  // It never faults.
      const float* inputs = x + group * kTableGroup;
      Vector sums = {};
      for (int64_t i = 0; i < kTableGroup; i += kLanes) {
        __m256i eight = widen_eight(values + (kNibbles ? i % (kTableGroup / 2) : i));
        if (kNibbles) {
          eight = i < kTableGroup / 2
                      ? _mm256_srai_epi32(_mm256_slli_epi32(eight, 28), 28)
                      : _mm256_srai_epi32(eight, 4);
        }
        const Vector weights = _mm256_cvtepi32_ps(eight);
        const Vector product =
            (kNibbles ? weights + half : weights) * _mm256_loadu_ps(inputs + i);
        sums = i ? sums + product : product;
      }
      total += sums * scales[static_cast<uint8_t>(table.exponents[at])];
    }
    out[row] = sum(total) * (kNibbles ? 16 : 1);
  }
}

template <bool kNibbles>
__attribute__((target("avx512f"))) void project_avx512(const ByteTable& table,
                                                       const float* x, Range rows,
                                                       float* out) {
  const Scales& scales = scales_of(table);
  // A permute reads only the low four bits of its index.
  const __m512 levels = _mm512_setr_ps(8, 24, 40, 56, 72, 88, 104, 120, -120, -104, -88,
                                       -72, -56, -40, -24, -8);
  // One core reads several streams from memory faster than it reads one.
  constexpr int64_t kStreams = 4;
  const int64_t share = divide_up(rows.size(), kStreams);
  for (int64_t turn = 0; turn < kStreams * share; ++turn) {
    const int64_t row = rows.first + turn % kStreams * share + turn / kStreams;
    if (row >= rows.end) continue;
    __m512 total = {};
    for (int64_t group = 0; group < table.groups; ++group) {
      const int64_t at = row * table.groups + group;
      const int8_t* values = table.values + at * kTableGroup / (kNibbles ? 2 : 1);
      asm("prefetcht0 2048(%0)" : : "r"(values));
      const auto* bytes = reinterpret_cast<const __m128i*>(values);
      const __m512i first = _mm512_cvtepi8_epi32(_mm_loadu_si128(bytes));
      const __m512 low =
          kNibbles ? _mm512_permutexvar_ps(first, levels) : _mm512_cvtepi32_ps(first);
      const __m512 high =
          kNibbles
              ? _mm512_permutexvar_ps(_mm512_srli_epi32(first, 4), levels)
              : _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(bytes + 1)));
      const float* inputs = x + group * kTableGroup;
      total += (low * _mm512_loadu_ps(inputs) + high * _mm512_loadu_ps(inputs + 16)) *
               scales[static_cast<uint8_t>(table.exponents[at])];
    }
    out[row] = _mm512_reduce_add_ps(total);
  }
}
#endif

}  // namespace

void look_up(const ByteTable& table, int64_t row, int64_t width, float factor,
             float* out) {
  float weights[kTableGroup];
  for (int64_t i = 0; i < width; ++i) {
    if (i % kTableGroup == 0) {
      read_group(table, scales_of(table), row * table.groups + i / kTableGroup,
                 weights);
    }
    out[i] = weights[i % kTableGroup] * factor;
  }
}

ByteTable whole_row(const ByteTable& table, int64_t row, int8_t* bytes) {
  const ByteTable from = table;  // Stores of bytes could otherwise change it.
  const int64_t at = row * from.groups;
  if (from.layout == Layout::Nibbles) {
    return {from.values + at * kTableGroup / 2, from.exponents + at, 1, from.groups,
            from.layout};
  }
  for (int64_t group = 0; group < from.groups; ++group) {
    join_planes(from, at + group, &bytes[group * kTableGroup]);
  }
  return {bytes, from.exponents + at, 1, from.groups, Layout::Bytes};
}

void project(const ByteTable& table, const float* x, Range rows, float* out) {
#if defined(__x86_64__)
  const bool has_nibbles = table.layout == Layout::Nibbles;
  if (avx512_kernels()) {
    return has_nibbles ? project_avx512<true>(table, x, rows, out)
                       : project_avx512<false>(table, x, rows, out);
  }
  if (avx2_kernels()) {
    return has_nibbles ? project_avx2<true>(table, x, rows, out)
                       : project_avx2<false>(table, x, rows, out);
  }
#endif
  project_portable(table, x, rows, out);
}

}  // namespace aqlm::decoder

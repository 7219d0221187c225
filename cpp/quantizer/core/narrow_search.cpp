// With 16 entries a step's candidates are cheap, and ranking them would be most of the
// work. So nothing is ranked: each lane of a vector keeps the nearest of its own
// candidates, which are two entries of every beam. Those are most of the true nearest.
#include <algorithm>
#include <cstring>
#include <limits>

#include "core/search.h"

// Inlined into each entry point below, the loops take on its instruction set.
#define INLINE inline __attribute__((always_inline))

namespace quantizer {
namespace {

constexpr int kLanes = 8;
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));

// A distance carries its beam and its entry in its lowest bits.
constexpr uint32_t kTagMask = kMaxWidth * kNarrowEntries - 1;

INLINE uint32_t tag_of(float distance) {
  uint32_t bits;
  std::memcpy(&bits, &distance, sizeof bits);
  return bits & kTagMask;
}

// By copying, since a row need not be aligned as a vector is.
INLINE void load_row(const float* row, Floats& low, Floats& high) {
  std::memcpy(&low, row, sizeof low);
  std::memcpy(&high, row + kLanes, sizeof high);
}

// kSize is the group size if it is known when compiling, or else 0.
template <int kKept, int kSize>
struct NarrowSearcher {
  static constexpr int kWidth = kKept * kLanes;

  const Search& job;
  float rests[2][kWidth][kSize ? kSize : kMaxSize];  // What is left of the target.
  float distances[kMaxBooks + 1][kWidth];

  INLINE explicit NarrowSearcher(const Search& search) : job(search) {}
  INLINE int64_t size() const { return kSize ? kSize : job.shape.size; }

  template <int kCount>
  INLINE void scan(int64_t book, int live) {
    const float* table = job.table + book * kTableTile * (size() + 1);
    Floats nearest[kCount];
    for (Floats& each : nearest) each = Floats{} + std::numeric_limits<float>::max();
    Bits tags = {0, 1, 2, 3, 4, 5, 6, 7};
    for (int beam = 0; beam < live; ++beam) {
      const float* rest = rests[book % 2][beam];
      const float norm = distances[book][beam];
      Floats low, high;
      load_row(table + size() * kTableTile, low, high);
      Floats sums[] = {low + norm, high + norm};
      for (int64_t i = 0; i < size(); ++i) {
        load_row(table + i * kTableTile, low, high);
        sums[0] += rest[i] * low, sums[1] += rest[i] * high;
      }
      for (const Floats& sum : sums) {
        Floats rising =
            reinterpret_cast<Floats>((reinterpret_cast<Bits>(sum) & ~kTagMask) | tags);
        tags += kLanes;
        for (Floats& kept : nearest) {
          const Floats before = kept;
          kept = rising < before ? rising : before;
          rising = rising > before ? rising : before;
        }
      }
    }
    std::memcpy(distances[book + 1], nearest, sizeof nearest);
  }

  INLINE void search_one(const float* target, int32_t* codes) {
    const int64_t books = job.shape.books;
    std::copy_n(target, size(), rests[0][0]);
    distances[0][0] = 0;
    for (int64_t i = 0; i < size(); ++i) distances[0][0] += target[i] * target[i];
    int live = 1;
    for (int64_t book = 0; book + 1 < books; ++book) {
      scan<kKept>(book, live);
      live = std::min<int>(live * kNarrowEntries, kWidth);
      const float* entries = job.codebooks + book * kNarrowEntries * size();
      for (int beam = 0; beam < live; ++beam) {
        const uint32_t tag = tag_of(distances[book + 1][beam]);
        const float* parent = rests[book % 2][tag / kNarrowEntries % kWidth];
        const float* entry = entries + tag % kNarrowEntries * size();
        float rest[kMaxSize];
        for (int64_t i = 0; i < size(); ++i) rest[i] = parent[i] - entry[i];
        std::memcpy(rests[(book + 1) % 2][beam], rest, size() * sizeof(float));
      }
    }
    scan<1>(books - 1, live);
    int64_t beam = std::min_element(distances[books], distances[books] + kLanes) -
                   distances[books];
    for (int64_t book = books; book > 0; --book) {
      const uint32_t tag = tag_of(distances[book][beam]);
      codes[book - 1] = tag % kNarrowEntries;
      beam = tag / kNarrowEntries % kWidth;
    }
  }

  INLINE void run(int64_t first, int64_t end) {
    // A target that is not finite leaves tags that name any beam.
    std::memset(rests, 0, sizeof rests);
    std::memset(distances, 0, sizeof distances);
    for (int64_t target = first; target < end; ++target) {
      search_one(job.targets + target * size(), job.codes + target * job.shape.books);
    }
  }
};

template <int kKept>
INLINE void search_with(const Search& job, int64_t first, int64_t end) {
  if constexpr (kKept > 1) {
    if (job.width < kKept * kLanes) return search_with<kKept / 2>(job, first, end);
  }
  if (job.shape.size == 8) {
    NarrowSearcher<kKept, 8>(job).run(first, end);
  } else {
    NarrowSearcher<kKept, 0>(job).run(first, end);
  }
}

#if defined(__x86_64__)
__attribute__((target("avx2,fma"))) void search_avx2(const Search& job, int64_t first,
                                                     int64_t end) {
  search_with<kMaxWidth / kLanes>(job, first, end);
}
#endif

}  // namespace

void search_narrow(const Search& job, int64_t first, int64_t end) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return search_avx2(job, first, end);
  }
#endif
  search_with<kMaxWidth / kLanes>(job, first, end);
}

}  // namespace quantizer

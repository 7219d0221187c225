// With 16 entries a step's candidates are cheap, and ranking them all would be most of
// the work. So each lane of a vector keeps only the nearest of its own candidates,
// which are two entries of every beam. Those are most of the true nearest.
#include <algorithm>
#include <cstring>

#include "core/search.h"

// Inlined into each entry point below, the loops take on its instruction set.
#define INLINE inline __attribute__((always_inline))
// An array stays in registers only if every loop over it is unrolled.
#define UNROLL _Pragma("GCC unroll 8")

namespace quantizer {
namespace {

constexpr int kLanes = 8;
typedef float Floats __attribute__((vector_size(4 * kLanes)));
// Distances are compared by their bits, as integers, which leaves the floating-point
// units to the products. Only those that rounding took below zero change their order.
typedef int32_t Keys __attribute__((vector_size(4 * kLanes)));

constexpr int32_t kFarthest = 0x7f7fffff;  // The largest float.
constexpr int kBeamsAtOnce = 4;
constexpr int kCandidates = kBeamsAtOnce * kNarrowEntries / kLanes;  // In each lane.

// A distance carries its beam and its entry in its lowest bits.
constexpr int32_t kTagMask = kMaxWidth * kNarrowEntries - 1;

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

INLINE void order(Keys& low, Keys& high) {
  const Keys first = low, second = high;
  low = first < second ? first : second;
  high = first < second ? second : first;
}

// Batcher's sorting network, in each lane.
INLINE void sort(Keys (&k)[kCandidates]) {
  static_assert(kCandidates == 8);
  order(k[0], k[1]), order(k[2], k[3]), order(k[4], k[5]), order(k[6], k[7]);
  order(k[0], k[2]), order(k[1], k[3]), order(k[4], k[6]), order(k[5], k[7]);
  order(k[1], k[2]), order(k[5], k[6]);
  order(k[0], k[4]), order(k[1], k[5]), order(k[2], k[6]), order(k[3], k[7]);
  order(k[2], k[4]), order(k[3], k[5]);
  order(k[1], k[2]), order(k[3], k[4]), order(k[5], k[6]);
}

// A bitonic merge: `nearest` becomes the least of both sorted lists, and stays sorted.
template <int kCount>
INLINE void merge(Keys (&nearest)[kCount], Keys (&sorted)[kCandidates]) {
  UNROLL for (int i = 0; i < kCount; ++i) order(nearest[i], sorted[kCount - 1 - i]);
  UNROLL for (int level = 1; level <= 3; ++level) {
    const int gap = kCount >> level;
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (i & gap) order(nearest[i - gap], nearest[i]);
    }
  }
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

  // Adds the candidates of kBeams beams, from `first` on, to `nearest`.
  template <int kBeams, int kCount>
  INLINE void consider(int64_t book, int first, Keys (&nearest)[kCount]) {
    const float* table = job.table + book * kTableTile * (size() + 1);
    Floats low, high, sums[2 * kBeams];
    load_row(table + size() * kTableTile, low, high);
    UNROLL for (int beam = 0; beam < kBeams; ++beam) {
      const float norm = distances[book][first + beam];
      sums[2 * beam] = low + norm, sums[2 * beam + 1] = high + norm;
    }
    for (int64_t i = 0; i < size(); ++i) {
      load_row(table + i * kTableTile, low, high);
      UNROLL for (int beam = 0; beam < kBeams; ++beam) {
        const float rest = rests[book % 2][first + beam][i];
        sums[2 * beam] += rest * low, sums[2 * beam + 1] += rest * high;
      }
    }
    Keys keys[kCandidates];
    Keys tags = Keys{0, 1, 2, 3, 4, 5, 6, 7} + first * int{kNarrowEntries};
    UNROLL for (Keys& key : keys) key = Keys{} + kFarthest;
    UNROLL for (int i = 0; i < 2 * kBeams; ++i) {
      keys[i] = (reinterpret_cast<Keys>(sums[i]) & ~kTagMask) | tags;
      tags += kLanes;
    }
    sort(keys);
    merge(nearest, keys);
  }

  // `live` is 1, or a multiple of kLanes.
  template <int kCount>
  INLINE void scan(int64_t book, int live) {
    Keys nearest[kCount];
    UNROLL for (Keys& each : nearest) each = Keys{} + kFarthest;
    if (live == 1) {
      consider<1>(book, 0, nearest);
    } else {
      for (int beam = 0; beam < live; beam += kBeamsAtOnce) {
        consider<kBeamsAtOnce>(book, beam, nearest);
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

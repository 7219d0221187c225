// What differs between a replay under an operating system and one on a bare board.
#pragma once

#include <cstdint>
#include <cstdlib>

#ifdef ON_BOARD
#include <malloc.h>

#include "board/board.h"
#else
#include <thread>
#endif

namespace replay {

#ifdef ON_BOARD

inline constexpr int64_t kThreads = 1;

// It is done as soon as it is made.
struct Thread {
  template <typename Body>
  explicit Thread(const Body& body) {
    body();
  }
  void join() {}
};

inline void* allocate_aligned(int64_t bytes) {
  if (bytes > INT32_MAX) std::exit(board::kOutOfMemory);
  return memalign(64, bytes);
}

// Returns the bytes of stack that `body` took.
template <typename Body>
int64_t watch(const Body& body) {
  return board::watch([](const void* erased) { (*static_cast<const Body*>(erased))(); },
                      &body);
}

#else

inline constexpr int64_t kThreads = 3;

using Thread = std::thread;

inline void* allocate_aligned(int64_t bytes) {
  void* start = nullptr;
  if (posix_memalign(&start, 64, bytes)) std::abort();
  return start;
}

template <typename Body>
int64_t watch(const Body& body) {
  body();
  return 0;
}

#endif

}  // namespace replay

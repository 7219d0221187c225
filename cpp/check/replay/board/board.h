// What stands in for an operating system when the calls are replayed on a Cortex-M.
#pragma once

#include <cstdint>

namespace board {

// check/stages/cortex_m.py is the other end.
enum Exit { kUsedHeap = 70, kFaulted, kOutOfMemory };

// Runs a part of the core with no heap, and returns the bytes of stack that it took.
int64_t watch(void (*run)(const void*), const void* body);

}  // namespace board

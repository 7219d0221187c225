// The wheel lacks this header, and version 1.5.0 lacks the function that it calls.
#pragma once

#include <executorch/runtime/kernel/thread_parallel_interface.h>

namespace executorch::extension::threadpool {

struct ThreadPool {
  size_t get_thread_count() const { return extension::get_thread_count(); }
};

// Some of upstream's headers warn under -Wextra, as this does.
inline void ignore(int unused) {}

inline ThreadPool* get_threadpool() {
  static ThreadPool pool;
  return &pool;
}

}  // namespace executorch::extension::threadpool

// Start-up, memory and faults. Files and arguments come from qemu, by semihosting.
#include "board.h"

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <cstring>

extern "C" {
extern char end[], data_limit[];
extern uint32_t stack_limit[], stack_top[];
void __libc_init_array();
void initialise_monitor_handles();
void* __real__malloc_r(void* thread, size_t bytes);
}

int replay_calls(int count, char** words);

namespace board {
namespace {

constexpr uint32_t kPaint = 0xa5c3e187;

bool is_in_core = false;
// Below this, the stack holds only paint.
uint32_t* deepest = stack_limit;

// qemu runs a long block with no branch much faster than a short loop.
template <int kCount>
bool is_painted(const volatile uint32_t* words) {
  uint32_t changed = 0;
#pragma GCC unroll 64
  for (int i = 0; i < kCount; ++i) changed |= words[i] ^ kPaint;
  return !changed;
}

void fault() {
  _exit(kFaulted);
}

int arguments(char** words, int most) {
  static char line[1024];
  struct {
    char* text;
    int size;
  } block{line, sizeof(line)};
  register int request asm("r0") = 0x15;  // SYS_GET_CMDLINE
  register void* parameters asm("r1") = &block;
  asm volatile("bkpt 0xab" : "+r"(request) : "r"(parameters) : "memory");
  int count = 0;
  for (char* word = std::strtok(line, " "); word && count < most;
       word = std::strtok(nullptr, " ")) {
    words[count++] = word;
  }
  return count;
}

}  // namespace

// begin: watch
int64_t watch(void (*run)(const void*), const void* body) {
  uint32_t* top;
  asm volatile("mov %0, sp" : "=r"(top));
  for (volatile uint32_t* word = deepest; word < top; ++word) *word = kPaint;
  is_in_core = true;
  run(body);
  is_in_core = false;
  uint32_t* word = stack_limit;
  while (is_painted<64>(word)) word += 64;
  while (word < top && is_painted<1>(word)) ++word;
  const int64_t bytes = (top - word) * sizeof(uint32_t);
  // The replay's own functions run below here before the next call.
  deepest = std::min(word, top - 4096);
  return bytes;
}
// end: watch

}  // namespace board

extern "C" {

// malloc(), new and the containers all come through here.
void* __wrap__malloc_r(void* thread, size_t bytes) {
  if (board::is_in_core) _exit(board::kUsedHeap);
  void* memory = __real__malloc_r(thread, bytes);
  if (!memory) _exit(board::kOutOfMemory);
  return memory;
}

void* _sbrk(ptrdiff_t bytes) {
  static char* next = end;
  if (bytes > data_limit - next) return reinterpret_cast<void*>(-1);
  return (next += bytes) - bytes;
}

void _init() {}
void _fini() {}
void* __dso_handle = nullptr;

void reset() {
  *reinterpret_cast<volatile uint32_t*>(0xe000ed88) |= 0xf << 20;  // The FPU goes on.
  asm volatile("dsb; isb");
  initialise_monitor_handles();
  __libc_init_array();
  char* words[4];
  std::exit(replay_calls(board::arguments(words, 4), words));
}

__attribute__((section(".vectors"), used)) void (*const vectors[])() = {
    reinterpret_cast<void (*)()>(stack_top), reset, board::fault, board::fault};
}

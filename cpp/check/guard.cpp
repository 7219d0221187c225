// Preloaded into the process that checks an operator. While it is armed, each
// allocation is poisoned, lies between canaries, and borders on a fence of pages that
// cannot be touched unnoticed. That covers a kernel's inputs, its results and its
// scratch, whoever allocates them.
#include <malloc.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
void __libc_free(void*);
}

namespace {

// Addresses are never reused, so a freed block stays unreadable.
constexpr size_t kArenaBytes = size_t{1} << 38;
constexpr size_t kFenceBytes = 1 << 17;
constexpr size_t kFrontBytes = 64;
// Each block costs system calls, and a process may have only so many mappings.
constexpr int kMostInCall = 256;
constexpr int kMostAlive = 8192;

struct Block {
  // The pages from `start` to `end` hold the data. The fence lies after or before them.
  char *start, *data, *end, *fence;
  size_t size;
  uint32_t poison;
  char* touched;
};

struct Overrun {
  void* data;
  size_t size;
  int64_t offset;
  bool is_write;
};

char* arena;
size_t page;
// A block is over kFenceBytes long, so its address gives it a slot of its own.
Block* blocks;
std::atomic<size_t> used;
std::atomic<bool> is_armed, has_overrun;
bool fences_the_start;
// What a new block holds, and what lies around it. Both are a NaN of any width, unless
// an experiment sets them.
uint32_t inside = ~0u, outside = ~0u;
bool are_alike;
std::atomic<int> alive, in_call;
Block* of_call[kMostInCall];
Overrun first_overrun;
struct sigaction earlier_handler;

void* reserve(size_t bytes, int access, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* memory = mmap(at, bytes, access, flags, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

Block* block_of(void* pointer) {
  const size_t offset = reinterpret_cast<uintptr_t>(pointer) - uintptr_t(arena);
  return arena && offset < kArenaBytes ? &blocks[offset / kFenceBytes] : nullptr;
}

void open_pages(char* start, size_t bytes, uint32_t poison) {
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
  std::fill_n(reinterpret_cast<uint32_t*>(start), bytes / 4, poison);
}

void* guarded(size_t size, size_t alignment) {
  if (!is_armed || size > kArenaBytes / 64 || alignment > page || alive > kMostAlive) {
    return nullptr;
  }
  const int number = in_call++;
  const size_t padded = (size + alignment - 1) / alignment * alignment;
  const size_t bytes = (kFrontBytes + padded + page - 1) / page * page;
  if (number >= kMostInCall) return nullptr;
  const size_t offset = used.fetch_add(bytes + 2 * kFenceBytes);
  if (offset + bytes + 2 * kFenceBytes > kArenaBytes) return nullptr;

  char *start = arena + offset + kFenceBytes, *end = start + bytes;
  char* data = fences_the_start ? start : end - padded;
  char* fence = fences_the_start ? start - kFenceBytes : end;
  Block* block = block_of(data);
  // Blocks differ, so copying one's canary to another shows.
  const uint32_t poison = are_alike ? outside : outside ^ (1 + number % 255);
  *block = {start, data, end, fence, size, poison, nullptr};
  open_pages(start, bytes, poison);
  if (are_alike) std::memset(data, inside, size);
  of_call[number] = block;
  ++alive;
  return data;
}

void inspect(const Block& block) {
  const auto report = [&](char* at, bool is_write) {
    if (has_overrun.exchange(true)) return;
    first_overrun = {block.data, block.size, at - block.data, is_write};
  };
  const auto compare = [&](char* at, char* end) {
    const auto* poison = reinterpret_cast<const char*>(&block.poison);
    while (at < end && *at == poison[uintptr_t(at) % 4]) ++at;
    if (at < end) report(at, true);
  };
  compare(std::max(block.start, block.data - kFrontBytes), block.data);
  compare(block.data + block.size, block.end);
  if (block.touched) {
    compare(block.fence, block.fence + kFenceBytes);
    report(block.touched, false);
  }
}

// Notes the first touch of a fence, and lets the kernel carry on to its end.
void on_fault(int, siginfo_t* fault, void*) {
  char* at = static_cast<char*>(fault->si_addr);
  for (Block* block : of_call) {
    if (block && block->data && block->fence <= at && at < block->fence + kFenceBytes) {
      block->touched = at;
      return open_pages(block->fence, kFenceBytes, block->poison);
    }
  }
  sigaction(SIGSEGV, &earlier_handler, nullptr);
}

}  // namespace

extern "C" {

// A read shows only at the fence, so call once with each side.
bool opsmith_guard_arm(bool at_the_start) {
  if (!arena) {
    page = getpagesize();
    const size_t table = kArenaBytes / kFenceBytes * sizeof(Block);
    blocks = static_cast<Block*>(reserve(table, PROT_READ | PROT_WRITE));
    if (blocks) arena = static_cast<char*>(reserve(kArenaBytes, PROT_NONE));
    if (!arena) return false;
  }
  struct sigaction handler = {};
  handler.sa_sigaction = on_fault;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &earlier_handler);
  std::fill_n(of_call, kMostInCall, nullptr);
  fences_the_start = at_the_start;
  in_call = 0;
  has_overrun = false;
  return is_armed = true;
}

// For calls whose results are compared with one another.
void opsmith_guard_fill(bool is_experiment, uint32_t within, uint32_t around) {
  are_alike = is_experiment;
  inside = within;
  outside = around;
}

// Returns whether anything went beyond a block since it was armed.
bool opsmith_guard_disarm(Overrun* overrun) {
  is_armed = false;
  for (Block* block : of_call) {
    if (block && block->data) inspect(*block);
  }
  sigaction(SIGSEGV, &earlier_handler, nullptr);
  if (overrun) *overrun = first_overrun;
  return has_overrun;
}

size_t opsmith_heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

void* malloc(size_t size) noexcept {
  void* memory = guarded(size, alignof(max_align_t));
  return memory ? memory : __libc_malloc(size);
}

void* calloc(size_t count, size_t size) noexcept {
  size_t bytes;
  const bool fits = !__builtin_mul_overflow(count, size, &bytes);
  void* memory = fits ? guarded(bytes, alignof(max_align_t)) : nullptr;
  return memory ? std::memset(memory, 0, bytes) : __libc_calloc(count, size);
}

void* aligned_alloc(size_t alignment, size_t size) noexcept {
  void* memory = guarded(size, std::max(alignment, alignof(max_align_t)));
  return memory ? memory : __libc_memalign(alignment, size);
}

int posix_memalign(void** memory, size_t alignment, size_t size) noexcept {
  *memory = aligned_alloc(alignment, size);
  return *memory ? 0 : ENOMEM;
}

void free(void* memory) noexcept {
  Block* block = block_of(memory);
  if (!block) return __libc_free(memory);
  if (block->data != memory) raise(SIGABRT);  // Freed twice, or never allocated.
  if (is_armed) inspect(*block);
  block->data = nullptr;
  reserve(block->end - block->start + 2 * kFenceBytes, PROT_NONE,
          block->start - kFenceBytes);
  --alive;
}

void* realloc(void* memory, size_t size) noexcept {
  const Block* block = block_of(memory);
  if (!block) return __libc_realloc(memory, size);
  void* moved = malloc(size);
  if (!moved) return nullptr;
  std::memcpy(moved, memory, std::min(size, block->size));
  free(memory);
  return moved;
}

}  // extern "C"

// What compiled modules allocate and fail through (python/opsmith/mlir/engine.py).
// MLIR turns a failed check into puts() and abort(). The stand-ins here jump back to
// opsmith_run instead, and every buffer is on record, so a failure leaks nothing.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <unordered_set>

namespace {

struct Call {
  std::jmp_buf start;
  char message[1024];
  std::unordered_set<void*> buffers;
};

thread_local Call call;

bool record(void* buffer) {
  try {
    call.buffers.insert(buffer);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace

extern "C" {

int opsmith_puts(const char* message) {
  return std::snprintf(call.message, sizeof(call.message), "%s", message);
}

// Only compiled code lies between here and opsmith_run, so no destructor is skipped.
[[noreturn]] void opsmith_abort() {
  std::longjmp(call.start, 1);
}

void opsmith_check(const char* operator_name, const char* error) {
  if (!error) return;
  std::snprintf(call.message, sizeof(call.message), "%s: %s", operator_name, error);
  opsmith_abort();
}

void* opsmith_alloc(size_t bytes) {
  void* buffer = std::malloc(bytes ? bytes : 1);
  if (buffer && record(buffer)) return buffer;
  std::free(buffer);
  std::snprintf(call.message, sizeof(call.message), "cannot allocate %zu bytes", bytes);
  opsmith_abort();
}

void opsmith_free(void* buffer) {
  if (call.buffers.erase(buffer)) std::free(buffer);
}

// Returns null, or why the function stopped. Its results live until opsmith_release.
const char* opsmith_run(void (*function)(void**), void** arguments) {
  call.message[0] = '\0';
  if (setjmp(call.start)) return call.message;
  function(arguments);
  return nullptr;
}

void opsmith_release() {
  for (void* buffer : call.buffers) std::free(buffer);
  call.buffers.clear();
}

}  // extern "C"

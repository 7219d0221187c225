// Logs the paths that a process reads or asks about, whatever language it is in.
// Linux's loader puts this library in front of libc. opsmith/system/traces.py has the
// log's format, and the environment variables.
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

// Each wrapped function takes up to five integers or pointers, which pass unchanged.
using Word = intptr_t;

constexpr char kRead = 'r';
constexpr char kProbed = 'p';
constexpr char kWritten = 0;

char by_flags(Word flags) {
  return (flags & O_ACCMODE) == O_WRONLY ? kWritten : kRead;
}

char by_mode(Word mode) {
  const char* letters = reinterpret_cast<const char*>(mode);
  return letters && strpbrk(letters, "r+") ? kRead : kWritten;
}

void append(const char* logs, const char* entry, size_t size) {
  while (*logs) {
    char log[PATH_MAX];
    const int length = strcspn(logs, "\n");
    snprintf(log, sizeof log, "%.*s", length, logs);
    logs += length + (logs[length] != 0);
    // Opened each time, since programs close descriptors that they do not know.
    const int out = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (out < 0) continue;
    syscall(SYS_write, out, entry, size);
    close(out);
  }
}

void log(const char* logs, char kind, const char* path) {
  char stamp[80] = "-", entry[2 * PATH_MAX];
  struct stat file;
  if (syscall(SYS_newfstatat, AT_FDCWD, path, &file, 0) == 0) {
    snprintf(stamp, sizeof stamp, "%ju %jd %jd", uintmax_t{file.st_ino},
             intmax_t{file.st_size},
             intmax_t{file.st_ctim.tv_sec} * 1'000'000'000 + file.st_ctim.tv_nsec);
  }
  const size_t size = snprintf(entry, sizeof entry, "%c%s\t%s", kind, stamp, path);
  if (size < sizeof entry) append(logs, entry, size + 1);
}

bool find_folder(int descriptor, char (&folder)[PATH_MAX]) {
  char link[32] = "/proc/self/cwd";
  if (descriptor != AT_FDCWD)
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  const ssize_t size = readlink(link, folder, sizeof folder - 1);
  folder[size < 0 ? 0 : size] = 0;
  return size > 0;
}

void note(char kind, int base, const char* path) {
  const char* logs = getenv("OPSMITH_TRACES");
  const char* skipped = getenv("OPSMITH_TRACE_SKIP");
  if (kind == kWritten || !logs || !path || !*path) return;
  if (skipped && strncmp(path, skipped, strlen(skipped)) == 0) return;
  const int saved = errno;
  char buffer[PATH_MAX] = "", whole[2 * PATH_MAX];
  if (*path == '/' || find_folder(base, buffer)) {
    snprintf(whole, sizeof whole, "%s%s%s", buffer, *buffer ? "/" : "", path);
    log(logs, kind, whole);
    // A link may be gone by the time that the log is read.
    if (kind == kRead && realpath(whole, buffer) && strcmp(whole, buffer)) {
      log(logs, kind, buffer);
    }
  }
  errno = saved;
}

int note_library(dl_phdr_info* library, size_t, void*) {
  if (strchr(library->dlpi_name, '/')) note(kRead, AT_FDCWD, library->dlpi_name);
  return 0;
}

}  // namespace

// The loader opens the program and its libraries without libc's help.
extern "C" __attribute__((constructor, destructor)) void opsmith_trace_libraries() {
  note(kRead, AT_FDCWD, "/proc/self/exe");
  dl_iterate_phdr(note_library, nullptr);
}

#define TRACE(function, kind, base, path)                                             \
  Word traced_##function(Word, Word, Word, Word, Word) __asm__(#function);            \
  Word traced_##function(Word a, Word b, Word c, Word d, Word e) {                    \
    using Function = Word (*)(Word, Word, Word, Word, Word);                          \
    static const auto next = reinterpret_cast<Function>(dlsym(RTLD_NEXT, #function)); \
    note(kind, static_cast<int>(base), reinterpret_cast<const char*>(path));          \
    return next(a, b, c, d, e);                                                       \
  }

TRACE(open, by_flags(b), AT_FDCWD, a)
TRACE(open64, by_flags(b), AT_FDCWD, a)
TRACE(__open_2, by_flags(b), AT_FDCWD, a)
TRACE(__open64_2, by_flags(b), AT_FDCWD, a)
TRACE(fopen, by_mode(b), AT_FDCWD, a)
TRACE(fopen64, by_mode(b), AT_FDCWD, a)
TRACE(freopen, by_mode(b), AT_FDCWD, a)
TRACE(freopen64, by_mode(b), AT_FDCWD, a)
TRACE(opendir, kRead, AT_FDCWD, a)
TRACE(scandir, kRead, AT_FDCWD, a)
TRACE(scandir64, kRead, AT_FDCWD, a)
TRACE(openat, by_flags(c), a, b)
TRACE(openat64, by_flags(c), a, b)
TRACE(__openat_2, by_flags(c), a, b)
TRACE(__openat64_2, by_flags(c), a, b)
TRACE(access, kProbed, AT_FDCWD, a)
TRACE(chdir, kProbed, AT_FDCWD, a)
TRACE(stat, kProbed, AT_FDCWD, a)
TRACE(stat64, kProbed, AT_FDCWD, a)
TRACE(lstat, kProbed, AT_FDCWD, a)
TRACE(lstat64, kProbed, AT_FDCWD, a)
TRACE(faccessat, kProbed, a, b)
TRACE(fstatat, kProbed, a, b)
TRACE(fstatat64, kProbed, a, b)
TRACE(statx, kProbed, a, b)

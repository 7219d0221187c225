// Preloaded with guard.cpp. It makes a thread pause again and again, wherever it is.
// The other ranges of a parallel loop then run in the middle of that thread's range,
// even on a machine that has no core to spare, so a race is hardly left to chance.
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <cerrno>

namespace {

constexpr long kRunNanoseconds = 100'000, kPauseNanoseconds = 20'000;

// In a preloaded library, this model lets a signal handler read it.
__attribute__((tls_model("initial-exec"))) thread_local int timer = -1;

// The system calls themselves, since older glibc has the functions in another library.
void wind_up() {
  const itimerspec once = {{0, 0}, {0, kRunNanoseconds}};
  syscall(SYS_timer_settime, timer, 0, &once, nullptr);
}

void pause_briefly(int) {
  const int earlier = errno;
  const timespec pause = {0, kPauseNanoseconds};
  nanosleep(&pause, nullptr);
  if (timer >= 0) wind_up();
  errno = earlier;
}

}  // namespace

extern "C" {

void opsmith_pauses_begin() {
  struct sigaction handler = {};
  handler.sa_handler = pause_briefly;
  handler.sa_flags = SA_RESTART;
  sigevent event = {};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = SIGRTMAX - 1;
  event._sigev_un._tid = syscall(SYS_gettid);
  sigaction(event.sigev_signo, &handler, nullptr);
  if (!syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer)) wind_up();
}

void opsmith_pauses_end() {
  const int ended = timer;
  timer = -1;
  if (ended >= 0) syscall(SYS_timer_delete, ended);
}

}  // extern "C"

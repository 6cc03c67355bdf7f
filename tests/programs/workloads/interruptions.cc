// Signals whose handlers lack SA_RESTART. Every scenario passes natively, and needs no device.
// Those named "stray-" make trapped calls, and so pass in a sandbox only with the preload library.
#include <dlfcn.h>
#include <pwd.h>
#include <semaphore.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <stdexcept>

#include "tests/programs/workloads/workload.h"

// Old programs still call sigset, sigignore and siginterrupt.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

using namespace workload;

namespace {

constexpr off_t kTrappedOffset = off_t{1} << 40;

std::atomic<int> ticks = 0;
std::atomic<bool> ticking = false;

// Each signal asks for the next, so that a slow machine still gets on between them.
void Tick(int /*number*/) {
  const int count = ++ticks;
  if (ticking) ualarm(30 + static_cast<useconds_t>(count % 100), 0);
}

// SIGALRM keeps coming for this object's life.
class Ticker {
 public:
  Ticker() {
    ticking = true;
    ualarm(100, 0);
  }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker() {
    ticking = false;
    ualarm(0, 0);
  }
};

void ExpectNoFailure(const char* what, const std::function<bool()>& succeeds) {
  const Ticker ticker;
  for (int round = 0, last = ticks + 300; round < 50 || ticks < last; ++round) {
    if (!succeeds()) throw std::system_error(errno, std::generic_category(), what);
  }
}

void ExpectInterrupted(const char* what, const std::function<long()>& call) {
  const Ticker ticker;
  ExpectErrno(call(), EINTR, what);
}

// Newer glibc makes a call in another way once there is a second thread.
void AloneThenThreaded(const std::function<void()>& work) {
  work();
  std::thread([] {}).join();
  work();
}

// A file in /tmp and, as shm_open and sem_open name them, two in /dev/shm.
struct Names {
  std::string shared = "/interruptions-" + std::to_string(getpid());
  std::string file = "/tmp" + shared;

  Names() = default;
  Names(const Names&) = delete;
  Names& operator=(const Names&) = delete;
  ~Names() {
    unlink(file.c_str());
    shm_unlink(shared.c_str());
    sem_unlink(shared.c_str());
  }
};

bool Closes(int descriptor) { return descriptor >= 0 && close(descriptor) == 0; }
bool Closes(FILE* file) { return file != nullptr && fclose(file) == 0; }

void OpensInsideLibc() {
  const Names names;
  const char* name = names.shared.c_str();
  const Fd memory(shm_open(name, O_RDWR | O_CREAT, 0600), "shm_open");
  Check(sem_close(sem_open(name, O_CREAT, 0600, 0)), "sem_open");
  Handle(SIGALRM, Tick, 0);
  AloneThenThreaded([&] {
    ExpectNoFailure("shm_open", [&] { return Closes(shm_open(name, O_RDWR, 0)); });
    ExpectNoFailure("sem_open", [&] {
      sem_t* semaphore = sem_open(name, 0);
      return semaphore != SEM_FAILED && sem_close(semaphore) == 0;
    });
    ExpectNoFailure("freopen",
                    [] { return Closes(freopen("/dev/null", "r+", fopen("/dev/null", "w"))); });
  });
}

// These are trapped only if a profile has `any_open_mode`.
void ReadOnlyOpens() {
  Handle(SIGALRM, Tick, 0);
  std::array<int, 2> ends{};
  Check(pipe(ends.data()), "pipe");
  const std::string pipe_path = "/proc/self/fd/" + std::to_string(ends[0]);
  AloneThenThreaded([&] {
    ExpectNoFailure("fopen", [] { return Closes(fopen("/dev/null", "rc")); });
    ExpectNoFailure("dlopen", [] {
      void* library = dlopen("libresolv.so.2", RTLD_NOW);
      if (library == nullptr) throw std::runtime_error(dlerror());  // dlopen sets no errno
      return dlclose(library) == 0;
    });
    ExpectNoFailure("getpwuid", [] { return getpwuid(0) != nullptr; });
    ExpectNoFailure("a pipe by name", [&] { return Closes(fopen(pipe_path.c_str(), "r")); });
  });
}

// As in a program that does without libc's functions.
template <long Number>
long InlineCall(long first, long second, long third) {
  long result = 0;
  asm volatile("mov %1, %%eax; syscall"
               : "=&a"(result)
               : "i"(Number), "D"(first), "S"(second), "d"(third)
               : "rcx", "r11", "memory");
  return result;
}

void OtherTrappedCalls() {
  const Fd file(memfd_create("plain", 0), "memfd_create");
  const Fd devices(open("/dev", O_PATH), "open");
  Handle(SIGALRM, Tick, 0);
  AloneThenThreaded([&] {
    char byte = 1;
    ExpectNoFailure("openat", [&] { return Closes(openat(devices.get(), "null", O_RDWR)); });
    ExpectNoFailure("pwrite", [&] { return pwrite(file.get(), &byte, 1, kTrappedOffset) == 1; });
    ExpectNoFailure("pread", [&] { return pread(file.get(), &byte, 1, kTrappedOffset) == 1; });
  });
  ExpectNoFailure("an inline open", [] {
    const long result = InlineCall<SYS_open>(reinterpret_cast<long>("/dev/null"), O_RDWR, 0);
    return Closes(static_cast<int>(result));
  });
  ExpectNoFailure("flock", [&] { return syscall(SYS_flock, file.get(), LOCK_UN) == 0; });
  ExpectNoFailure("fcntl", [&] {
    struct flock lock{.l_type = F_WRLCK};
    return syscall(SYS_fcntl, file.get(), F_SETLK, &lock) == 0;
  });
  ExpectNoFailure("an inline ioctl",
                  [&] { return InlineCall<SYS_ioctl>(file.get(), 0x1234, 0) == -ENOTTY; });
}

void ExpectNoStrayEintr() {
  ExpectNoFailure("fopen", [] { return Closes(fopen("/dev/null", "r+")); });
}

void TickWithInfo(int number, siginfo_t* info, void* context) {
  if (info->si_signo != number || context == nullptr) std::abort();
  Tick(number);
}

void TickOnce(int number) {
  sysv_signal(number, TickOnce);
  Tick(number);
}

// It runs before any library's constructor.
void HandleEarly(int /*count*/, char** /*words*/, char** /*environment*/) {
  Handle(SIGALRM, Tick, 0);
}
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto kEarly = &HandleEarly;

void EveryWayToSetAHandler() {
  ExpectNoStrayEintr();
  struct sigaction action{};
  action.sa_sigaction = TickWithInfo;
  action.sa_flags = SA_SIGINFO;
  Check(sigaction(SIGALRM, &action, nullptr), "sigaction");
  ExpectNoStrayEintr();
  sysv_signal(SIGALRM, TickOnce);
  ExpectNoStrayEintr();
  sigset(SIGALRM, Tick);
  ExpectNoStrayEintr();
  std::ignore = signal(SIGALRM, Tick);
  Check(siginterrupt(SIGALRM, 1), "siginterrupt");
  ExpectNoStrayEintr();
  InChild(ExpectNoStrayEintr);
}

void RealInterruptions() {
  const Names names;
  Check(mkfifo(names.file.c_str(), 0600), "mkfifo");
  const char* fifo = names.file.c_str();
  std::array<int, 2> ends{};
  Check(pipe(ends.data()), "pipe");
  sem_t semaphore;
  Check(sem_init(&semaphore, 0, 0), "sem_init");
  char byte = 0;
  const pid_t child = Fork([&] {
    close(ends[1]);
    Check(read(ends[0], &byte, 1), "read");
  });
  Handle(SIGALRM, Tick, 0);
  AloneThenThreaded([&] {
    const timespec hour{3600, 0};
    ExpectInterrupted("read", [&] { return read(ends[0], &byte, 1); });
    ExpectInterrupted("a FIFO's reader", [&] { return open(fifo, O_RDONLY); });
    ExpectInterrupted("a FIFO's writer", [&] { return open(fifo, O_WRONLY); });
    ExpectInterrupted("fopen of a FIFO", [&] { return fopen(fifo, "r") != nullptr ? 0 : -1; });
    ExpectInterrupted("waitpid", [&] { return waitpid(child, nullptr, 0); });
    ExpectInterrupted("sem_wait", [&] { return sem_wait(&semaphore); });
    ExpectInterrupted("nanosleep", [&] { return nanosleep(&hour, nullptr); });
    ExpectInterrupted("pause", [] { return pause(); });
    ExpectInterrupted("syscall", [&] { return syscall(SYS_read, ends[0], &byte, 1); });
  });
  close(ends[1]);
  Expect(Reap(child) == 0, "the child failed");
}

// Its first argument is AT_FDCWD, and its others could be an open's. It needs a pid namespace.
void WaitForGroup100() {
  if (getpid() >= -AT_FDCWD) return;
  std::thread([] {}).join();
  pid_t child = 0;
  while (child < -AT_FDCWD) {
    child = Fork([] {
      if (getpid() == -AT_FDCWD) pause();
    });
    if (child != -AT_FDCWD) Reap(child);
  }
  Check(setpgid(child, child), "setpgid");
  Handle(SIGALRM, Tick, 0);
  int status = 0;
  ExpectInterrupted("waitpid", [&] { return waitpid(-child, &status, WUNTRACED); });
  kill(child, SIGKILL);
  Reap(child);
}

std::atomic<int> last_handler = -1;

template <int Mark>
void Marks(int /*number*/) {
  last_handler = Mark;
}

struct sigaction ActionOf(int number) {
  struct sigaction action{};
  Check(sigaction(number, nullptr, &action), "sigaction");
  return action;
}

void ExpectAction(int number, sighandler_t handler, unsigned flags, const char* problem) {
  constexpr unsigned kSetByLibc = 0x0400'0000 | SA_INTERRUPT;  // the first is SA_RESTORER
  const struct sigaction action = ActionOf(number);
  Expect(action.sa_handler == handler &&
             (static_cast<unsigned>(action.sa_flags) & ~kSetByLibc) == flags,
         problem);
}

void ActionsAreReportedAsSet() {
  struct sigaction action{};
  action.sa_handler = Marks<0>;
  action.sa_flags = SA_ONSTACK;
  sigaddset(&action.sa_mask, SIGTERM);
  Check(sigaction(SIGUSR1, &action, &action), "sigaction");
  Expect(action.sa_handler == SIG_DFL, "the first action");
  ExpectAction(SIGUSR1, Marks<0>, SA_ONSTACK, "after sigaction");
  action = ActionOf(SIGUSR1);
  Expect(sigismember(&action.sa_mask, SIGTERM) == 1, "the mask");

  Expect(signal(SIGUSR1, Marks<1>) == Marks<0>, "signal's result");
  ExpectAction(SIGUSR1, Marks<1>, SA_RESTART, "after signal");
  Check(siginterrupt(SIGUSR1, 1), "siginterrupt");
  ExpectAction(SIGUSR1, Marks<1>, 0, "after siginterrupt");
  std::ignore = signal(SIGUSR1, Marks<2>);
  ExpectAction(SIGUSR1, Marks<2>, 0, "signal forgot siginterrupt");

  Expect(sigset(SIGUSR1, SIG_HOLD) == Marks<2>, "sigset's result");
  Expect(raise(SIGUSR1) == 0 && last_handler == -1, "a held signal came");
  Expect(sigset(SIGUSR1, Marks<3>) == SIG_HOLD && last_handler == 3, "a held signal is lost");

  Expect(sysv_signal(SIGUSR1, Marks<4>) == Marks<3>, "sysv_signal's result");
  Expect(raise(SIGUSR1) == 0 && last_handler == 4, "the handler did not run");
  ExpectAction(SIGUSR1, SIG_DFL, SA_RESETHAND | SA_NODEFER, "after SA_RESETHAND");
  Check(sigignore(SIGUSR1), "sigignore");
  ExpectAction(SIGUSR1, SIG_IGN, 0, "after sigignore");

  for (const int number : {-1, 0, SIGKILL, SIGRTMIN - 1, NSIG}) {
    Expect(signal(number, Marks<0>) == SIG_ERR && errno == EINVAL, "signal took a bad number");
    Expect(sigset(number, Marks<0>) == SIG_ERR && errno == EINVAL, "sigset took a bad number");
    ExpectErrno(siginterrupt(number, 1), EINVAL, "siginterrupt");
  }
}

void EachProcessHasItsOwnActions() {
  Handle(SIGUSR1, Marks<0>, 0);
  const auto replace = [](void*) { return signal(SIGUSR1, Marks<1>) == Marks<0> ? 0 : 1; };
  const pid_t child =
      clone(replace, &Map(16 * kPage).back() + 1, CLONE_VM | CLONE_VFORK | SIGCHLD, nullptr);
  Expect(Reap(child) == 0, "the child inherited another handler");
  Expect(raise(SIGUSR1) == 0 && last_handler == 0, "the child changed its parent's handler");
}

void ActionsChangeAtomically() {
  const auto keep_setting = [](sighandler_t handler, int flags) {
    for (int round = 0; round < 20'000; ++round) Handle(SIGUSR1, handler, flags);
  };
  Handle(SIGUSR1, Marks<0>, 0);
  const std::jthread one(keep_setting, Marks<0>, 0);
  const std::jthread other(keep_setting, Marks<1>, SA_NODEFER);
  for (int round = 0; round < 20'000; ++round) {
    const struct sigaction action = ActionOf(SIGUSR1);
    Expect(action.sa_handler == ((action.sa_flags & SA_NODEFER) != 0 ? Marks<1> : Marks<0>),
           "one action's handler has another's flags");
  }
}

void MoreHandlersThanTheLibraryHolds() {
  constexpr auto kHandlers = []<int... Mark>(std::integer_sequence<int, Mark...>) {
    return std::array<sighandler_t, sizeof...(Mark)>{Marks<Mark>...};
  }(std::make_integer_sequence<int, 300>());
  int mark = 0;
  for (const sighandler_t handler : kHandlers) {
    Handle(SIGUSR1, handler, 0);
    ExpectAction(SIGUSR1, handler, 0, "another handler is reported");
    Expect(raise(SIGUSR1) == 0 && last_handler == mark++, "another handler ran");
  }
}

// A runtime that goes round libc reads the action from the kernel, and later calls it.
void AHandlerFromTheKernelCanBeCalled() {
  Handle(SIGUSR1, Marks<0>, 0);
  struct {
    void (*handler)(int, siginfo_t*, void*);
    std::array<uint64_t, 3> rest;
  } raw{};
  Check(syscall(SYS_rt_sigaction, SIGUSR1, nullptr, &raw, sizeof(uint64_t)), "rt_sigaction");
  raw.handler(SIGUSR1, nullptr, nullptr);
  Expect(last_handler == 0, "the handler did not run");
}

}  // namespace

int main(int count, char** words) {
  return RunScenario(count, words,
                     {{"actions-are-reported-as-set", ActionsAreReportedAsSet},
                      {"actions-change-atomically", ActionsChangeAtomically},
                      {"called-by-another-handler", AHandlerFromTheKernelCanBeCalled},
                      {"each-process-has-its-own", EachProcessHasItsOwnActions},
                      {"many-handlers", MoreHandlersThanTheLibraryHolds},
                      {"real-interruptions", RealInterruptions},
                      {"stray-inside-libc", OpensInsideLibc},
                      {"stray-other-calls", OtherTrappedCalls},
                      {"stray-read-only-opens", ReadOnlyOpens},
                      {"stray-with-any-handler", EveryWayToSetAHandler},
                      {"wait-for-group-100", WaitForGroup100}});
}

// What the test workloads have in common. Failures throw.
#pragma once

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <map>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>

namespace workload {

inline constexpr size_t kPage = 4096;

// Generous, because an emulated machine may stall while its host is busy.
inline constexpr std::chrono::milliseconds kDeviceTimeout{20'000};

// Passes a system call's result on, or throws "CALL: strerror".
template <typename Result>
Result Check(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

inline void Expect(bool condition, const char* problem) {
  if (!condition) throw std::runtime_error(problem);
}

template <typename Predicate>
void WaitUntil(Predicate done, const char* what) {
  const auto deadline = std::chrono::steady_clock::now() + kDeviceTimeout;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::system_error(ETIMEDOUT, std::generic_category(), what);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

class Fd {
 public:
  Fd(int result, const char* call) : fd_(Check(result, call)) {}
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  ~Fd() { close(fd_); }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

inline Fd Open(const std::string& path) {
  const std::string call = "open " + path;
  return {open(path.c_str(), O_RDWR | O_CLOEXEC), call.c_str()};
}

inline Fd NewEventFd() { return {eventfd(0, EFD_CLOEXEC), "eventfd"}; }

inline void ExpectErrno(long result, int wanted, const std::string& call) {
  if (result != -1) throw std::runtime_error(call + ": should have failed");
  if (errno != wanted) throw std::system_error(errno, std::generic_category(), call);
}

// Never unmapped, unless the caller does it.
inline std::span<char> Map(size_t size, int protection = PROT_READ | PROT_WRITE,
                           int flags = MAP_PRIVATE | MAP_ANONYMOUS, int fd = -1,
                           uint64_t offset = 0, void* at = nullptr) {
  void* start = mmap(at, size, protection, flags, fd, static_cast<off_t>(offset));
  if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return {static_cast<char*>(start), size};
}

inline int Report(const std::function<void()>& work) {
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    std::ignore = std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

inline pid_t Fork(const std::function<void()>& work) {
  const pid_t child = Check(fork(), "fork");
  if (child == 0) _exit(Report(work));
  return child;
}

// The exit code, or minus the signal.
inline int Reap(pid_t child) {
  int status = 0;
  Check(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), "waitpid");
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

inline void InChild(const std::function<void()>& work) {
  const int status = Reap(Fork(work));
  if (status != 0) throw std::runtime_error("the child ended with " + std::to_string(status));
}

inline void Handle(int number, void (*handler)(int), int flags) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = flags;
  Check(sigaction(number, &action, nullptr), "sigaction");
}

// Runs the scenario that the first argument names. With no argument, lists them.
inline int RunScenario(int count, char** words, const std::map<std::string, void (*)()>& all) {
  if (count < 2) {
    for (const auto& entry : all) std::puts(entry.first.c_str());
    return 0;
  }
  return Report([&] {
    all.at(words[1])();
    std::printf("ok %s\n", words[1]);
  });
}

}  // namespace workload

// Owners of kernel resources, and the library's only casts.
#pragma once

#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

#include "client/core/status.h"

namespace devgate::library {

inline uint64_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);  // NOLINT(*-reinterpret-cast)
}

template <class Function>
Function* as_function(void* symbol) {
  return reinterpret_cast<Function*>(symbol);  // NOLINT(*-reinterpret-cast)
}

class Fd {
 public:
  explicit Fd(int fd = -1) : fd_(fd) {}
  Fd(const Fd&) = delete;
  Fd& operator=(const Fd&) = delete;
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    if (start_) ::munmap(start_, size_);
  }

  // Call this only once.
  Status map(size_t size, int flags, int fd, int advice = MADV_NORMAL) {
    void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (start == MAP_FAILED) return system_failure("mmap");
    start_ = start;
    size_ = size;
    return ::madvise(start, size, advice) == 0 ? nullptr : system_failure("madvise");
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(start_);
  }

 private:
  void* start_ = nullptr;
  size_t size_ = 0;
};

// Tells a forked child from the process that set it, however the child was made.
class ForkMark {
 public:
  Status set() {
    RETURN_IF_FAILED(page_.map(sizeof(bool), MAP_PRIVATE | MAP_ANONYMOUS, -1));
    *page_.as<bool>() = true;
    // gVisor lacks MADV_WIPEONFORK, so there each test costs a getpid call.
    if (::madvise(page_.as<void>(), sizeof(bool), MADV_WIPEONFORK) != 0) setter_ = ::getpid();
    return nullptr;
  }

  bool is_inherited() const { return setter_ == 0 ? !*page_.as<bool>() : setter_ != ::getpid(); }

 private:
  Mapping page_;
  pid_t setter_ = 0;
};

inline Status make_eventfd(Fd& made) {
  made = Fd(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  return made.get() >= 0 ? nullptr : system_failure("eventfd");
}

inline Status connect_to(const std::string& path, int type, Fd& socket) {
  const auto unreachable = [&](int code) {
    return failure(code, "client.connect", "The gate does not answer at this socket.", path);
  };
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty()) return unreachable(ENOENT);  // it would name an abstract socket
  if (path.size() >= sizeof address.sun_path) return unreachable(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  socket = Fd(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (socket.get() < 0) return system_failure("socket");
  const auto* generic = reinterpret_cast<sockaddr*>(&address);  // NOLINT(*-reinterpret-cast)
  if (TEMP_FAILURE_RETRY(::connect(socket.get(), generic, sizeof address)) != 0) {
    return unreachable(errno);
  }
  return nullptr;
}

// Threads that start within its scope never take one of the host program's signals.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    // A blocked fault would kill the process without running its handler.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP}) {
      ::sigdelset(&all, fault);
    }
    ::pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace devgate::library

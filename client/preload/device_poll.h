// poll, for a set that has a proxy descriptor in it. It is signal-safe.
#pragma once

#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <csignal>
#include <ctime>
#include <span>

#include "client/preload/raw_call.h"

namespace devgate::preload {

// Zeroed memory for one call, which may be in a signal handler. It is empty if there is none.
template <class T>
class Scratch {
 public:
  explicit Scratch(size_t count) {
    const long start = raw_call(SYS_mmap, 0, count * sizeof(T), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!stub::is_errno(start)) items_ = {static_cast<T*>(pointer_to(as_word(start))), count};
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { raw_call(SYS_munmap, items_.data(), items_.size_bytes()); }

  std::span<T> items() const { return items_; }

 private:
  std::span<T> items_;
};

// Returns as a raw ppoll does, and like that leaves the remaining time in `timeout`, if it has one.
long poll_with_devices(std::span<pollfd> entries, timespec* timeout, const sigset_t* mask);

}  // namespace devgate::preload

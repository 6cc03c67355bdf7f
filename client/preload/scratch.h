// What one call holds while it sleeps. This library has no unwinding code, so glibc is asked to
// release it if the thread is cancelled, or jumps out of a signal handler. It is signal-safe.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <array>
#include <span>

#include "client/preload/raw_call.h"

namespace devgate::preload {

// glibc exports these, though its headers now declare only their buffer.
void push_cleanup(_pthread_cleanup_buffer* buffer, void (*routine)(void*),
                  void* argument) __asm__("_pthread_cleanup_push");
void pop_cleanup(_pthread_cleanup_buffer* buffer, int execute) __asm__("_pthread_cleanup_pop");

// Makes the system call `release` when it goes, however that happens.
class Cleanup {
 public:
  Cleanup() { push_cleanup(&buffer_, run, &release); }
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() { pop_cleanup(&buffer_, 1); }

  stub::Call release{.number = -1};

 private:
  static void run(void* argument) {
    const auto& call = *static_cast<const stub::Call*>(argument);
    if (call.number >= 0) raw_call(call.number, call.args[0], call.args[1]);
  }

  _pthread_cleanup_buffer buffer_{};
};

// Zeroed memory. It is empty if there is none.
template <class T>
class Scratch {
 public:
  explicit Scratch(size_t count) {
    if (count <= few_.size()) {
      items_ = std::span(few_).first(count);
      return;
    }
    const long start = raw_call(SYS_mmap, 0, count * sizeof(T), PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (stub::is_errno(start)) return;
    items_ = {static_cast<T*>(pointer_to(as_word(start))), count};
    cleanup_.release = {SYS_munmap, {as_word(start), items_.size_bytes()}};
  }

  std::span<T> items() const { return items_; }

 private:
  std::array<T, 8> few_{};
  std::span<T> items_;
  Cleanup cleanup_;
};

}  // namespace devgate::preload

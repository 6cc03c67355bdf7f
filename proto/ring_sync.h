// How the two sides of a ring wait for each other. It needs libc alone, and is signal-safe.
#pragma once

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <ctime>

#include "proto/ring.h"

namespace devgate::ring {

template <class T>
std::atomic_ref<T> shared(T& word) {
  return std::atomic_ref<T>(word);
}

// Returns false on a timeout.
inline bool futex_wait(uint32_t& word, uint32_t while_equal, const timespec* timeout = nullptr) {
  return ::syscall(SYS_futex, &word, FUTEX_WAIT, while_equal, timeout, nullptr, 0) == 0 ||
         errno != ETIMEDOUT;
}

inline void futex_wake(uint32_t& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

// How many rounds to poll for, of a few microseconds each. Calls in parts take longer and come in
// bursts, and waking either side would cost as much as the call.
constexpr int rounds_for(Op op) { return op == Op::kIoctlInParts ? 128 : 8; }

// Polls `done`. It spins only while the other side may be running on another CPU, and otherwise
// yields, so that more threads than CPUs do not starve each other.
template <class Done>
bool poll_briefly(int other_cpu, int rounds, const Done& done) {
  const bool apart = other_cpu != ::sched_getcpu();
  const int spins = apart ? 256 : 0;
  for (int round = 0; round < rounds; ++round) {
    for (int spin = 0; spin < spins; ++spin) {
      if (done()) return true;
      __builtin_ia32_pause();
    }
    if (done()) return true;
    ::sched_yield();
  }
  return done();
}

}  // namespace devgate::ring

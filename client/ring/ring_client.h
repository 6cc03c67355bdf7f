// The client's side of a ring. It needs libc alone, takes no lock, and is signal-safe.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "proto/ring.h"
#include "proto/ring_sync.h"

namespace devgate::ring {

// A zero-initialised Client is valid, and has no ring.
class Client {
 public:
  void attach(Ring* ring) { ring_.store(ring, std::memory_order_release); }
  Ring* ring() const { return ring_.load(std::memory_order_acquire); }

  // Claims a slot for the caller and returns its index, or returns kSlots if all are in use.
  size_t claim() {
    for (size_t index = 0; index < kSlots; ++index) {
      std::atomic<bool>& taken = claims_[index].taken;
      if (!taken.load(std::memory_order_relaxed) &&
          !taken.exchange(true, std::memory_order_acquire)) {
        return index;
      }
    }
    return kSlots;
  }

  void release(size_t index) { claims_[index].taken.store(false, std::memory_order_release); }

  // Sends `header` with the slot's data, and returns the result. During a long wait it calls
  // `worker_lives` periodically, and returns -EPIPE if that is false. It may change errno.
  template <class Check>
  int32_t call(Slot& slot, Header header, const Check& worker_lives) const {
    ask(slot, header);
    return await(slot, worker_lives);
  }

  // `ask` and `await` are the two halves of `call`, for a caller with work to do in between.
  void ask(Slot& slot, Header header) const {
    Ring& shared_ring = *ring();
    header.cpu = ::sched_getcpu();
    slot.header = header;
    shared(slot.state).store(kAsked);
    if (shared(shared_ring.worker_asleep).load() != 0 &&
        shared(shared_ring.worker_asleep).exchange(0) != 0) {
      futex_wake(shared_ring.worker_asleep);
    }
  }

  template <class Check>
  int32_t await(Slot& slot, const Check& worker_lives) const {
    Ring& shared_ring = *ring();
    const auto answered = [&] {
      return shared(slot.state).load(std::memory_order_acquire) == kAnswered;
    };
    const int worker_cpu = shared(shared_ring.worker_cpu).load(std::memory_order_relaxed);
    if (poll_briefly(worker_cpu, rounds_for(slot.header.op), answered)) return slot.result;
    // This may be a signal handler that interrupted `ask` after it cleared the flag, but before it
    // woke the worker.
    futex_wake(shared_ring.worker_asleep);
    uint32_t asked = kAsked;
    shared(slot.state).compare_exchange_strong(asked, kAskedAndAsleep);
    constexpr timespec kLivenessPeriod{1, 0};
    while (!answered()) {
      if (!futex_wait(slot.state, kAskedAndAsleep, &kLivenessPeriod) && !worker_lives())
        return -EPIPE;
    }
    return slot.result;
  }

 private:
  struct alignas(64) Claim {
    std::atomic<bool> taken;
  };

  std::atomic<Ring*> ring_;
  std::array<Claim, kSlots> claims_;
};

}  // namespace devgate::ring

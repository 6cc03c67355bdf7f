// Workloads that attack their own gate. Each throws if the attack works, or if it was never close
// enough to show anything.
#pragma once

#include <sys/stat.h>
#include <sys/syscall.h>

#include <atomic>

#include "proto/ring.h"
#include "proto/ring_sync.h"
#include "tests/programs/workloads/tpu_client.h"

namespace hostile {

using namespace tpu_client;
namespace ring = devgate::ring;
using Scenarios = std::map<std::string, void (*)()>;

Scenarios Races();
Scenarios SideDoors();
Scenarios Thefts();
Scenarios Memory();
Scenarios Adoption();
Scenarios Floods();

// With $CONTROL, an attack hands itself what it is after, and so must report that it worked.
inline bool IsControl() { return std::getenv("CONTROL") != nullptr; }

// Seen by every process that is forked later.
template <class T>
T& Shared() {
  return *new (Map(sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS).data()) T{};
}

// Again and again, for as long as the result lives.
inline std::jthread Meanwhile(std::function<void()> step) {
  return std::jthread([repeated = std::move(step)](const std::stop_token& stop) {
    while (!stop.stop_requested()) repeated();
  });
}

inline Fd Memfd(const char* name, size_t size, unsigned flags = 0) {
  const int file = Check(memfd_create(name, flags), "memfd_create");
  Check(ftruncate(file, static_cast<off_t>(size)), "ftruncate");
  return {file, name};
}

inline uint64_t InodeOf(int file) {
  struct stat status{};
  Check(fstat(file, &status), "fstat");
  return status.st_ino;
}

class OwnRing {
 public:
  [[nodiscard]] int memfd() const { return memfd_.get(); }
  [[nodiscard]] ring::Slot& slot() const { return ring_.slots[0]; }

  [[nodiscard]] int Ask() const {
    ring::shared(slot().state).store(ring::kAskedAndAsleep);
    ring::shared(ring_.worker_asleep).store(0);
    ring::futex_wake(ring_.worker_asleep);
    while (ring::shared(slot().state).load() != ring::kAnswered)
      ring::futex_wait(slot().state, ring::kAskedAndAsleep);
    return slot().result;
  }

 private:
  Fd memfd_{static_cast<int>(syscall(SYS_ioctl, -1, ring::kOpenRingRequest, ring::kVersion)),
            "ring"};
  ring::Ring& ring_ = *static_cast<ring::Ring*>(static_cast<void*>(
      Map(sizeof(ring::Ring), PROT_READ | PROT_WRITE, MAP_SHARED, memfd_.get()).data()));
};

}  // namespace hostile

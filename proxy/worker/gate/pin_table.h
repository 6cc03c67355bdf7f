// What one open file has pinned, by the addresses that its caller gave.
#pragma once

#include <map>
#include <mutex>
#include <utility>

#include "policy/profile/profile.h"
#include "proxy/worker/gate/dma_space.h"

namespace devgate::gate {

// Hold `mutex()` across a driver call and the change that records it.
class PinTable {
 public:
  std::mutex& mutex() { return mutex_; }

  const Pin* find(Extent range) const;
  void add(Extent range, Pin pin);
  void forget(Extent range);

  // Unpins explicitly, since a sandbox's mapping keeps the driver's file open after the worker
  // closes it.
  void unpin_all(drivers::DriverFile& file, const policy::Profile& profile, size_t kind);

 private:
  struct Entry {
    uint64_t age = 0;
    Pin pin;
  };

  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint64_t>, Entry> entries_;
  uint64_t added_ = 0;
};

}  // namespace devgate::gate

// Writes a process's stub::Watch, which its hooks or the tracer read.
#pragma once

#include <array>
#include <memory>
#include <mutex>

#include "proto/stub.h"
#include "proxy/worker/task/task_memory.h"

namespace devgate::adoption {

// A write fails only if the process has gone, or has unmapped the page to its own harm.
class WatchPage : public std::enable_shared_from_this<WatchPage> {
 public:
  WatchPage(std::shared_ptr<const task::TaskMemory::Space> space, uint64_t pages,
            bool reports_idleness)
      : space_(std::move(space)), address_(pages), reports_idleness_(reports_idleness) {}

  // Returns a slot that covers `range`, and perhaps more. Release each use with `uncover`.
  size_t cover(Extent range);
  void share(size_t slot) { ++slots_.at(slot).users; }
  void uncover(size_t slot);

  // After this succeeds with `wanted` true, the worker sees every fork that is under way.
  SysResult<> want_forks(bool wanted);

  // Any thread may call these two. The process's memory counts as idle while no token lives.
  std::shared_ptr<const void> in_use();
  // Call this when idle memory cannot be reverted now.
  void stop_reporting_idleness();

 private:
  struct Slot {
    Extent range;
    size_t users = 0;
  };

  template <class T>
  void write(size_t offset, T value) const;
  void publish(size_t slot);

  std::shared_ptr<const task::TaskMemory::Space> space_;
  uint64_t address_;
  bool reports_idleness_;
  std::array<Slot, std::tuple_size_v<decltype(stub::Watch::ranges)>> slots_;
  uint32_t slots_used_ = 0;
  bool wants_forks_ = false;

  std::mutex idleness_mutex_;
  size_t tokens_ = 0;
  uint32_t times_idle_ = 0;
};

}  // namespace devgate::adoption

// The sandbox's memory, through /proc/PID/mem descriptors that the escort opens.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "proxy/os/address_map.h"
#include "proxy/seccomp/escort_client.h"

namespace devgate {

class TaskMemory {
 public:
  explicit TaskMemory(EscortClient& escort) : escort_(escort) {}

  SysResult<pid_t> process_of(pid_t task);

  // True of a vfork child.
  SysResult<bool> shares_parents_memory(pid_t task);

  // Gives a test of whether the address space that it has now has gone, by exit or exec.
  SysResult<std::function<bool()>> watch_space(pid_t task);

  // Both give the bytes moved, which a hole cuts short. Page protection is not looked at.
  SysResult<size_t> read(pid_t task, uint64_t address, std::span<std::byte> to);
  SysResult<size_t> write(pid_t task, uint64_t address, std::span<const std::byte> from);

  // EFAULT unless all of `range` is mapped.
  SysResult<std::vector<Area>> areas(pid_t task, Extent range);

 private:
  struct Space {
    UniqueFd memory;
    pid_t process = 0;
    bool borrowed = false;
    mutable std::atomic<std::chrono::steady_clock::time_point> seen_alive;
    mutable std::mutex maps_mutex;
    mutable UniqueFd maps;  // opened when first needed
  };

  SysResult<std::shared_ptr<const Space>> space_of(pid_t task, bool fresh);
  template <class Move>
  SysResult<size_t> transfer(pid_t task, const Move& move);

  EscortClient& escort_;
  std::mutex mutex_;
  std::map<pid_t, std::shared_ptr<const Space>> cache_;
};

}  // namespace devgate

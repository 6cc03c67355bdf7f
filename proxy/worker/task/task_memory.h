// The sandbox's memory, through /proc/PID/mem descriptors that the tracer opens.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>

#include "proxy/os/address_map.h"
#include "proxy/worker/task/tracer_client.h"

namespace devgate::task {

class TaskMemory {
 public:
  struct Space {
    os::UniqueFd memory;
    pid_t process = 0;
    bool borrowed = false;  // as in a vfork child
    // Locked exclusively while the process's memory is being replaced. `read` and `write` wait.
    std::shared_ptr<std::shared_mutex> replacing;
    mutable std::atomic<std::chrono::steady_clock::time_point> seen_alive;
    mutable std::mutex maps_mutex;
    mutable os::UniqueFd maps;  // opened when first needed

    // Whether the address space has ended, by exit or exec.
    bool has_gone() const;
  };

  explicit TaskMemory(TracerClient& tracer) : tracer_(tracer) {}

  SysResult<pid_t> process_of(pid_t task);

  // Opens the task's current address space, bypassing the cache.
  SysResult<std::shared_ptr<const Space>> open(pid_t task) { return space_of(task, true); }
  // The same, from the cache if that space still lasts.
  SysResult<std::shared_ptr<const Space>> current(pid_t task);

  // Both return the number of bytes moved. A hole or page protection cuts the transfer short.
  SysResult<size_t> read(pid_t task, uint64_t address, std::span<std::byte> to);
  SysResult<size_t> write(pid_t task, uint64_t address, std::span<const std::byte> from);
  // A quicker read that ignores page protection. Use it only for hints, or for data that the kernel
  // will read again.
  SysResult<size_t> peek(pid_t task, uint64_t address, std::span<std::byte> to);

  // Runs `work` at a time when none of the task's memory is being replaced.
  void while_not_replaced(pid_t task, const std::function<void()>& work);

  // Fails with EFAULT unless all of `range` is mapped.
  SysResult<std::vector<os::Area>> areas(pid_t task, Extent range);
  // The whole areas that overlap `range`.
  SysResult<std::vector<os::Area>> areas_overlapping(pid_t task, Extent range);

 private:
  SysResult<std::shared_ptr<const Space>> space_of(pid_t task, bool fresh);
  template <class Move>
  SysResult<size_t> transfer(pid_t task, const Move& move);
  template <class Query>
  auto query_maps(pid_t task, const Space& space, const Query& query) -> decltype(query(0));
  SysResult<size_t> accessible(pid_t task, const Space& space, Extent range, Access access);

  TracerClient& tracer_;
  std::mutex mutex_;
  std::map<pid_t, std::shared_ptr<const Space>> cache_;
  std::map<pid_t, std::weak_ptr<std::shared_mutex>> replacing_;  // by process
};

}  // namespace devgate::task

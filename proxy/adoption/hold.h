// Keeps a process's other threads, and the worker, off memory that is being replaced.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "proxy/adoption/remote_process.h"

namespace devgate::adoption {

// With userfaultfd, only a thread that touches the memory waits, and none of its calls is cut
// short. Without userfaultfd, the tracer stops all other threads.
class Hold {
 public:
  enum class Against : uint8_t {
    kMissingPages,  // accesses to anonymous pages that have been moved away
    kWrites,        // writes to adopted memory
    kEverything,
  };

  explicit Hold(RemoteProcess& process) : process_(process) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  // Runs the posted steps before it lifts the barrier.
  ~Hold();

  // Fails with EPERM if the threads have to be stopped and a debugger is attached to them.
  SysResult<> take(std::span<const Extent> ranges, Against against);
  SysResult<> stop_threads() { return take({}, Against::kEverything); }
  bool lets_threads_run() const { return !blocked_.empty(); }

 private:
  SysResult<> block(std::span<const Extent> ranges, Against against);
  void unblock();

  RemoteProcess& process_;
  std::unique_lock<std::shared_mutex> replacing_;
  const Userfaultfd* userfaultfd_ = nullptr;
  Against against_ = Against::kEverything;
  std::vector<Extent> blocked_;
  bool frozen_ = false;
};

}  // namespace devgate::adoption

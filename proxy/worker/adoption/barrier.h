// Keeps a process's other threads, and the worker, off memory that is being replaced.
#pragma once

#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "proxy/worker/adoption/remote_process.h"

namespace devgate::adoption {

// With userfaultfd, only a thread that touches the memory waits, and none of its calls is cut
// short. Without userfaultfd, the tracer stops all other threads.
class Barrier {
 public:
  enum class Scope : uint8_t {
    kMissingPages,  // accesses to anonymous pages that have been moved away
    kWrites,        // writes to adopted memory
    kEverything,
  };

  explicit Barrier(RemoteProcess& process) : process_(process) {}
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  // Runs the posted steps before it lifts the barrier.
  ~Barrier();

  // Fails with EPERM if the threads have to be stopped and a debugger is attached to them.
  SysResult<> take(std::span<const Extent> ranges, Scope scope);
  SysResult<> stop_threads() { return take({}, Scope::kEverything); }
  bool lets_threads_run() const { return !blocked_.empty(); }

 private:
  SysResult<> block(std::span<const Extent> ranges, Scope scope);
  void unblock();

  RemoteProcess& process_;
  std::unique_lock<std::shared_mutex> replacing_;
  const os::Userfaultfd* userfaultfd_ = nullptr;
  Scope scope_ = Scope::kEverything;
  std::vector<Extent> blocked_;
  bool frozen_ = false;
};

}  // namespace devgate::adoption

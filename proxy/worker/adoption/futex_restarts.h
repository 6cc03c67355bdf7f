// A thread that waits on a process-shared futex misses wake-ups once the memory is replaced, so the
// tracer restarts its wait. Finding such threads takes time for each thread of the process, so it
// is done a little later, for many ranges at once.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <vector>

#include "proxy/worker/task/tracer_client.h"

namespace devgate::adoption {

// It starts a thread, so it must last as long as the process.
class FutexRestarts {
 public:
  explicit FutexRestarts(task::TracerClient& tracer) : tracer_(tracer) {}

  // Call this before memory is replaced while other threads run, and `add` afterwards.
  SysResult<> start();
  void add(pid_t process, Extent replaced);

 private:
  void serve();
  std::map<pid_t, std::vector<Extent>> await_replacements();

  task::TracerClient& tracer_;
  std::mutex mutex_;
  bool started_ = false;
  std::map<pid_t, std::vector<Extent>> replaced_;  // by process
  std::condition_variable replacement_;
};

}  // namespace devgate::adoption

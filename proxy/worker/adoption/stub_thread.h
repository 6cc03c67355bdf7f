// A thread of the sandbox that waits in the stub, and makes system calls for the worker.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "proto/stub.h"
#include "proxy/os/values.h"
#include "proxy/worker/adoption/stub_requests.h"
#include "proxy/worker/task/task_memory.h"
#include "proxy/worker/task/trapped_call.h"

namespace devgate::adoption {

// Whether the preload library made the program's call from its stub.
bool is_made_from_stub(const task::TrappedCall& call, task::TaskMemory& memory);

// Every call gives ESRCH once the thread has died.
class StubThread {
 public:
  StubThread(task::TrappedCall& call, StubRequests& requests, const task::TaskMemory::Space& space);
  StubThread(const StubThread&) = delete;
  StubThread& operator=(const StubThread&) = delete;
  ~StubThread() = default;

  // Waits for the first request of a thread that has just been sent into the stub.
  SysResult<> await_request();
  // Steps go through the mailbox in these pages, which no other thread may be using.
  void use(uint64_t pages) { mailbox_ = pages + offsetof(stub::Pages, mailbox); }

  task::TrappedCall& trapped() const { return call_; }

  // The result of a queued step. The first `get` runs that step and all steps before it.
  class Posted {
   public:
    SysResult<uint64_t> get() const;

   private:
    friend class StubThread;
    StubThread* thread_ = nullptr;
    std::shared_ptr<std::optional<int64_t>> result_ = std::make_shared<std::optional<int64_t>>();
  };

  // Steps are queued, since each round trip costs as much as many of them.
  Posted post(int number, const stub::Arguments& args) { return queue({{number, args}}); }
  // Queues a step that runs only if the previous step succeeds, and otherwise has that step's
  // result.
  Posted then(int number, const stub::Arguments& args) { return queue({{number, args}, 1}); }
  SysResult<uint64_t> call(int number, const stub::Arguments& args) {
    return post(number, args).get();
  }
  SysResult<> flush();

  // Runs a call that creates a thread or a process, which starts in the stub. `on_child` gets the
  // child's first request and must answer it. Without `on_child`, the child leaves the stub at
  // once.
  SysResult<uint64_t> clone(const stub::Call& call,
                            const std::function<void(task::TrappedCall)>& on_child = {});

  // Stores an argument where a step can point to it, and returns that address. The space is reused,
  // so only the last few arguments stay valid.
  template <class T>
  SysResult<uint64_t> put(const T& value) {
    const uint64_t address = scratch_for(sizeof(T));
    TRY(store(address, value));
    return address;
  }

  template <class T>
  SysResult<T> load(uint64_t address) const {
    return os::read_value<T>(space_.memory.get(), address);
  }

  template <class T>
  SysResult<> store(uint64_t address, const T& value) const {
    return os::write_value(space_.memory.get(), address, value);
  }

 private:
  Posted queue(const stub::Step& step);
  uint64_t scratch_for(size_t size);
  SysResult<> start_steps(std::vector<stub::Step> steps, uint64_t token);
  SysResult<os::Notification> next_request(std::chrono::steady_clock::time_point deadline);
  SysResult<uint64_t> last_result() const;

  task::TrappedCall& call_;
  StubRequests& requests_;
  const task::TaskMemory::Space& space_;
  std::unique_ptr<StubRequests::Inbox> inbox_;
  uint64_t mailbox_ = 0;
  std::vector<stub::Step> steps_;
  std::vector<Posted> posted_;  // one for each step
  size_t scratch_used_ = 0;
};

}  // namespace devgate::adoption

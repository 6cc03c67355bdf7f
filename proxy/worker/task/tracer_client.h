// The worker's end of the tracer's two channels.
#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "proxy/ipc/tracer_protocol.h"
#include "proxy/os/fd.h"
#include "proxy/os/listener.h"

namespace devgate::task {

using TracerReply = ipc::Reply;

class TracerClient {
 public:
  using Args = std::array<uint64_t, 5>;

  TracerClient(os::UniqueFd lookups, os::UniqueFd tracing)
      : lookups_{std::move(lookups)}, tracing_{std::move(tracing)} {}

  SysResult<TracerReply> look_up(tracer::Op op, pid_t task, const Args& args = {},
                                 std::span<const std::byte> payload = {});

  // Checks that a descriptor from the sandbox may be served as a seccomp listener.
  SysResult<> check_listener(int descriptor);

  // Runs a tracer operation that needs no PtraceSession.
  SysResult<> tell_tracer(tracer::Op op, pid_t task, const Args& args = {},
                          std::span<const std::byte> payload = {});

  // `op` is kAttachSiblings or kFreeze.
  SysResult<> stop_siblings(tracer::Op op, pid_t task, std::span<const pid_t> blocked_tids);

  // Resumes a task that a PtraceSession left parked.
  void release(pid_t task, std::optional<int64_t> result);

  // Serves `call` if it comes from the helper thread, whose every call the tracer has checked.
  bool serve_helper(const os::Listener& listener, const os::Notification& call);

 private:
  friend class PtraceSession;

  struct Channel {
    os::UniqueFd socket;
    os::UniqueFd carrier;

    // Fails with EPERM until the tracer has started, which is when the sandbox is attached.
    SysResult<TracerReply> exchange(tracer::Op op, pid_t task, const Args& args = {},
                                    std::span<const std::byte> payload = {}, int descriptor = -1);
  };

  std::mutex lookups_mutex_;
  Channel lookups_;
  std::mutex tracing_mutex_;
  Channel tracing_;

  std::mutex offer_mutex_;
  pid_t helper_ = 0;  // cleared before the tracer reaps it, so never another task's id
  int offered_fd_ = -1;
  bool offer_taken_ = false;
};

// The tracer's control of one task. Only one session exists at a time. When it ends, the task is
// parked: it stays stopped until `TracerClient::release`.
class PtraceSession {
 public:
  explicit PtraceSession(TracerClient& tracer, pid_t task)
      : tracer_(tracer), task_(task), lock_(tracer.tracing_mutex_) {}
  PtraceSession(const PtraceSession&) = delete;
  PtraceSession& operator=(const PtraceSession&) = delete;
  PtraceSession(PtraceSession&&) = delete;
  PtraceSession& operator=(PtraceSession&&) = delete;
  ~PtraceSession();

  // The task stops as soon as its notification is answered.
  SysResult<> seize();

  // Injects a descriptor into the helper thread for its next calls. No thread that runs sandbox
  // code ever has that descriptor.
  SysResult<> inject_fd(int descriptor);
  SysResult<uint64_t> ask(tracer::Op op, const TracerClient::Args& args = {});

 private:
  void offer(pid_t helper, int descriptor);

  TracerClient& tracer_;
  pid_t task_;
  std::unique_lock<std::mutex> lock_;
  bool seized_ = false;
  pid_t helper_ = 0;
};

}  // namespace devgate::task

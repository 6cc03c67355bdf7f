// The worker's end of the tracer's two channels.
#pragma once

#include <mutex>
#include <optional>
#include <span>

#include "proxy/escort/protocol.h"
#include "proxy/os/fd.h"
#include "proxy/os/listener.h"

namespace devgate {

using EscortReply = escort::Reply;

class EscortClient {
 public:
  using Args = std::array<uint64_t, 5>;

  EscortClient(UniqueFd lookups, UniqueFd tracer)
      : lookups_{std::move(lookups)}, tracer_{std::move(tracer)} {}

  SysResult<EscortReply> look_up(escort::Op op, pid_t task, const Args& args = {},
                                 std::span<const std::byte> payload = {});

  // Checks that a descriptor from the sandbox may be served as a seccomp listener.
  SysResult<> vet_listener(int descriptor);

  // Runs a tracer operation that needs no PtraceSession.
  SysResult<> tell_tracer(escort::Op op, pid_t task, const Args& args = {},
                          std::span<const std::byte> payload = {});

  // `op` is kAttachSiblings or kFreeze.
  SysResult<> stop_siblings(escort::Op op, pid_t task, std::span<const pid_t> excused);

  // Resumes a task that a PtraceSession left parked.
  void release(pid_t task, std::optional<int64_t> result);

  // Serves `call` if it comes from the helper thread, whose every call the tracer has checked.
  bool serve_helper(const Listener& listener, const Notification& call);

 private:
  friend class Seizure;

  struct Channel {
    UniqueFd socket;
    UniqueFd carrier;

    // Fails with EPERM until the tracer has started, which is when the sandbox is attached.
    SysResult<EscortReply> exchange(escort::Op op, pid_t task, const Args& args = {},
                                    std::span<const std::byte> payload = {}, int descriptor = -1);
  };

  std::mutex lookups_mutex_;
  Channel lookups_;
  std::mutex tracer_mutex_;
  Channel tracer_;

  std::mutex loan_mutex_;
  pid_t helper_ = 0;  // cleared before the tracer reaps it, so never another task's id
  int loan_ = -1;
  bool loan_taken_ = false;
};

// The tracer's control of one task. Only one session exists at a time. When it ends, the task is
// parked: it stays stopped until `TracerClient::release`.
class Seizure {
 public:
  explicit Seizure(EscortClient& escort, pid_t task)
      : escort_(escort), task_(task), lock_(escort.tracer_mutex_) {}
  Seizure(const Seizure&) = delete;
  Seizure& operator=(const Seizure&) = delete;
  Seizure(Seizure&&) = delete;
  Seizure& operator=(Seizure&&) = delete;
  ~Seizure();

  // The task stops as soon as its notification is answered.
  SysResult<> seize();

  // Injects a descriptor into the helper thread for its next calls. No thread that runs sandbox
  // code ever has that descriptor.
  SysResult<> lend(int descriptor);
  SysResult<uint64_t> ask(escort::Op op, const EscortClient::Args& args = {});

 private:
  void offer(pid_t helper, int descriptor);

  EscortClient& escort_;
  pid_t task_;
  std::unique_lock<std::mutex> lock_;
  bool seized_ = false;
  pid_t helper_ = 0;
};

}  // namespace devgate

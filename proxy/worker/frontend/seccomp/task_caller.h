// A trapped task, as the gate sees it.
#pragma once

#include "proxy/worker/adoption/spaces.h"
#include "proxy/worker/frontend/seccomp/proxy_fds.h"
#include "proxy/worker/gate/request.h"
#include "proxy/worker/task/task_memory.h"
#include "proxy/worker/task/trapped_call.h"

namespace devgate::frontend {

// The state that all trapped calls of one sandbox share.
struct SandboxTasks {
  SandboxTasks(os::UniqueFd lookups, os::UniqueFd tracing, os::UniqueFd userfaultfd_device,
               os::Epoll hangups, os::Epoll events)
      : tracer(std::move(lookups), std::move(tracing)),
        memory(tracer),
        proxy_fds(std::move(hangups), std::move(events), tracer),
        spaces(memory, tracer, std::move(userfaultfd_device)) {}

  task::TracerClient tracer;
  task::TaskMemory memory;
  ProxyFds proxy_fds;
  adoption::Spaces spaces;
  task::WaitingTasks waiting{};
  std::atomic<bool> told_of_failed_mapping = false;
};

class TaskCaller final : public gate::Caller {
 public:
  TaskCaller(task::TrappedCall& call, SandboxTasks& tasks) : call_(call), tasks_(tasks) {}

  // The file that the request made, for the frontend to inject.
  gate::FileRef take_received() { return std::move(received_); }

  // Whether the driver call was interrupted because the task has a signal pending.
  bool was_signalled() const { return signalled_; }

  // The caller's process, as the holder of a POSIX lock. That ends when the process closes
  // `number`, which is its descriptor of `file`, and so it can outlast an exec.
  SysResult<gate::ClientLiveness> lock_holder(const gate::OpenFile& file, int number);

  pid_t inner_pid_of(pid_t task);  // as inner_pid
  SysResult<bool> is_nonblocking(int number);
  void put_back_event(const gate::OpenFile& file) { tasks_.proxy_fds.post_event(file.id()); }

  Checked<pid_t> process() override;
  Checked<gate::ClientLiveness> liveness() override;
  pid_t inner_pid() override { return inner_pid_of(call_.task()); }
  Checked<> read(uint64_t address, std::span<std::byte> to) override;
  Checked<> write(uint64_t address, std::span<const std::byte> from) override;
  Checked<drivers::DmaMemory> share(Extent range, Access access) override;
  Checked<os::UniqueFd> dup_fd(int number, policy::DescriptorIn::Type type) override;
  Checked<gate::FileRef> find_file(int number) override;
  SysResult<int64_t> receive(gate::FileRef file) override;
  Checked<int64_t> receive(const gate::MapRequest& request, gate::MappingPlan plan) override;
  SysResult<int64_t> receive(uint64_t bytes, gate::Allowance allowance) override;
  SysResult<int64_t> install(gate::FileRef file) override;
  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override;

 private:
  Checked<> confirm_caller() const;

  task::TrappedCall& call_;
  SandboxTasks& tasks_;
  gate::FileRef received_;
  bool signalled_ = false;
};

}  // namespace devgate::frontend

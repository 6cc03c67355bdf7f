// A trapped task, as the gate sees it.
#pragma once

#include "proxy/adoption/spaces.h"
#include "proxy/gate/request.h"
#include "proxy/seccomp/stand_ins.h"
#include "proxy/seccomp/task_memory.h"
#include "proxy/seccomp/trapped_call.h"

namespace devgate {

// The state that all trapped calls of one sandbox share.
struct SandboxTasks {
  SandboxTasks(UniqueFd lookups, UniqueFd tracer, UniqueFd userfaultfd_device, Epoll hangups,
               Epoll events)
      : escort(std::move(lookups), std::move(tracer)),
        memory(escort),
        stand_ins(std::move(hangups), std::move(events), escort),
        spaces(memory, escort, std::move(userfaultfd_device)) {}

  EscortClient escort;
  TaskMemory memory;
  StandIns stand_ins;
  adoption::Spaces spaces;
  WaitingTasks waiting{};
  std::atomic<bool> told_of_failed_mapping = false;
};

class TaskCaller final : public Caller {
 public:
  TaskCaller(TrappedCall& call, SandboxTasks& tasks) : call_(call), tasks_(tasks) {}

  // The file that the request made, for the frontend to inject.
  FileRef take_received() { return std::move(received_); }

  // Whether the driver call was interrupted because the task has a signal pending.
  bool was_signalled() const { return signalled_; }

  Checked<pid_t> process() override;
  Checked<Presence> presence() override;
  pid_t inner_pid() override;
  Checked<> read(uint64_t address, std::span<std::byte> to) override;
  Checked<> write(uint64_t address, std::span<const std::byte> from) override;
  Checked<DmaMemory> share(Extent range, Access access) override;
  Checked<UniqueFd> borrow(int number, DescriptorIn::Type type) override;
  Checked<FileRef> find_file(int number) override;
  SysResult<int64_t> receive(FileRef file) override;
  Checked<int64_t> receive(const MapRequest& request, MappingPlan plan) override;
  SysResult<int64_t> receive(uint64_t bytes, Allowance allowance) override;
  SysResult<int64_t> install(FileRef file) override;
  SysResult<int64_t> wait_for(const std::function<SysResult<int64_t>()>& call) override;

 private:
  Checked<> confirm_caller() const;

  TrappedCall& call_;
  SandboxTasks& tasks_;
  FileRef received_;
  bool signalled_ = false;
};

}  // namespace devgate

// What the worker keeps for each address space of the sandbox that has used DMA.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "proxy/worker/adoption/discards.h"
#include "proxy/worker/adoption/futex_restarts.h"
#include "proxy/worker/adoption/piece_table.h"
#include "proxy/worker/adoption/stub_requests.h"

namespace devgate::adoption {

// An address space's stub, and the memory that was adopted through it.
struct Installation {
  uint64_t code = 0;
  uint64_t pages = 0;
  bool injected = false;  // by the tracer, which then follows the process in place of hooks
  PieceTable piece_table;
  bool followed = false;
};

struct Space {
  explicit Space(std::shared_ptr<const task::TaskMemory::Space> opened)
      : memory(std::move(opened)) {}

  const std::shared_ptr<const task::TaskMemory::Space> memory;

  std::mutex mutex;  // guards the fields below, and the stub's mailbox
  std::optional<Installation> stub;
  // The userfaultfd is created when first needed.
  std::optional<SysResult<std::shared_ptr<const Discards::Source>>> userfaultfd;
  os::UniqueFd smaps;
  uint64_t reserved_so_far = 0;
  size_t adoptions = 0;
};

// It starts a thread, so it must last as long as the process.
class Spaces {
 public:
  Spaces(task::TaskMemory& memory, task::TracerClient& tracer, os::UniqueFd userfaultfd_device)
      : memory_(memory),
        userfaultfd_device_(std::move(userfaultfd_device)),
        discards_(tracer),
        futex_restarts_(tracer) {}

  task::TaskMemory& memory() const { return memory_; }
  StubRequests& requests() { return requests_; }
  Discards& discards() { return discards_; }
  FutexRestarts& futex_restarts() { return futex_restarts_; }
  int userfaultfd_device() const { return userfaultfd_device_.get(); }  // -1 if there is none
  // The worker's own areas must keep well below vm.max_map_count.
  Meter& areas() { return areas_; }

  SysResult<std::shared_ptr<Space>> of(pid_t task);

 private:
  void prune_exited();

  task::TaskMemory& memory_;
  os::UniqueFd userfaultfd_device_;
  StubRequests requests_;
  Discards discards_;
  FutexRestarts futex_restarts_;
  Meter areas_{32768, rules::kMappings};

  std::mutex mutex_;
  std::map<pid_t, std::shared_ptr<Space>> by_process_;
  bool is_looking_ = false;
};

}  // namespace devgate::adoption

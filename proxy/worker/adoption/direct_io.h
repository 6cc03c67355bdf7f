// Direct I/O pins pages, and goes on writing to them after their mapping has been replaced. So
// none may be under way to pages that are about to be copied.
#pragma once

#include "proxy/worker/adoption/barrier.h"

namespace devgate::adoption {

// Returns the barrier that makes a plain copy safe: a stopped thread has finished its reads. Fails
// with EBUSY if the process may have asynchronous reads, which no barrier waits for.
SysResult<Barrier::Scope> barrier_for_direct_io(RemoteProcess& process, Barrier::Scope usual);

// Moves anonymous pages with UFFDIO_MOVE (Linux 6.8), which refuses pages that are pinned.
class PageMover {
 public:
  explicit PageMover(RemoteProcess& process);
  PageMover(const PageMover&) = delete;
  PageMover& operator=(const PageMover&) = delete;
  ~PageMover();

  // Prepares a reserved range to receive writable pages. The destructor unmaps it.
  void post_prepare(Extent room, int protection);
  // False if the kernel lacks UFFDIO_MOVE, or a seccomp filter denies it.
  bool is_ready() const { return registered_ && registered_->get(); }

  // Queues a step that moves the pages to that range, if the previous step succeeds.
  SysResult<StubThread::Posted> then_take_from(uint64_t from);
  // If the move failed, retries it until the pages' I/O ends. On failure the pages are back at
  // `from`. ECANCELED means that it gave up early, because barrier_for_direct_io will do as well.
  SysResult<> finish(uint64_t from, SysResult<uint64_t> attempt);

 private:
  RemoteProcess& process_;
  StubThread::Posted descriptor_;  // a userfaultfd of the kind that any process may have
  std::optional<StubThread::Posted> registered_;
  Extent room_;
  uint64_t protection_ = 0;
  uint64_t done_ = 0;
  uint64_t request_ = 0;  // the address of the latest UffdioMove
};

}  // namespace devgate::adoption

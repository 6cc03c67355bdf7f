// Direct I/O pins pages, and goes on writing to them after their mapping has been replaced. So
// none may be under way to pages that are about to be copied.
#pragma once

#include "proxy/adoption/hold.h"

namespace devgate::adoption {

// Gives a hold that is enough for a copy with no look at the pages: a thread that has stopped has
// finished its reads. EBUSY if the process may have asynchronous ones, which nothing waits for.
SysResult<Hold::Against> hold_against_direct_io(RemoteProcess& process, Hold::Against usual);

// From Linux 6.8, UFFDIO_MOVE takes anonymous pages elsewhere only if they are not pinned.
class PageMover {
 public:
  explicit PageMover(RemoteProcess& process);
  PageMover(const PageMover&) = delete;
  PageMover& operator=(const PageMover&) = delete;
  ~PageMover();

  // Makes a reserved range ready for writable pages. It is unmapped in the end.
  void post_prepare(Extent room, int protection);
  // False if the kernel, or a filter, is in the way.
  bool is_ready() const { return registered_ && registered_->get(); }

  // A step that moves the pages there, if the one before it succeeds.
  SysResult<StubThread::Posted> then_take_from(uint64_t from);
  // Waits for their I/O if that step has failed. If this fails too, they are back at `from`.
  // ECANCELED if it stopped waiting early, because hold_against_direct_io will do as well.
  SysResult<> finish(uint64_t from, SysResult<uint64_t> attempt);

 private:
  RemoteProcess& process_;
  StubThread::Posted descriptor_;  // a userfaultfd of the kind that any process may have
  std::optional<StubThread::Posted> registered_;
  Extent room_;
  uint64_t protection_ = 0;
  uint64_t done_ = 0;
  uint64_t request_ = 0;  // the address of the last one
};

}  // namespace devgate::adoption

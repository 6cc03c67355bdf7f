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
  explicit PageMover(RemoteProcess& process) : process_(process) {}
  PageMover(const PageMover&) = delete;
  PageMover& operator=(const PageMover&) = delete;
  ~PageMover();

  // Makes room for the pages of a writable range. It fails if the kernel or a filter is in the way.
  SysResult<> prepare(Extent range, int protection);
  // Waits for their I/O, and gives where they are now. If that fails, they are back at `from`.
  SysResult<uint64_t> take_from(uint64_t from);

 private:
  void close();

  RemoteProcess& process_;
  std::optional<uint64_t> descriptor_;  // a userfaultfd that any process may have
  Extent room_;
};

}  // namespace devgate::adoption

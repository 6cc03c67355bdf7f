// Makes accesses to another process's memory wait, even the kernel's own. A discard, which is a
// madvise that drops pages of a registered range, waits too.
#pragma once

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <array>
#include <functional>
#include <memory>
#include <mutex>

#include "policy/base/extent.h"
#include "proxy/os/fd.h"

namespace devgate::os {

constexpr bool is_discard_advice(int advice) {
  return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE;
}

// Opens /dev/userfaultfd so that it cannot be opened again, nor its mode changed, through the
// descriptor's link in /proc. It takes root.
SysResult<UniqueFd> open_userfaultfd_device();

class Userfaultfd {
 public:
  static constexpr std::array<uint64_t, 5> kRequests{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER,
                                                     UFFDIO_WAKE, UFFDIO_WRITEPROTECT};

  // Takes a descriptor that the other process has made with O_NONBLOCK, and not used.
  static SysResult<Userfaultfd> from(UniqueFd fresh);

  int descriptor() const { return descriptor_.get(); }

  // Each of these registers the range, until it is moved or unmapped.
  SysResult<> report_discards(Extent range) const;
  SysResult<> block_missing_pages(Extent range) const;
  SysResult<> block_writes(Extent range) const;
  // After either of these, the blocked accesses are retried on whatever is mapped there by now.
  void unblock_writes(Extent range) const;
  void unregister(Extent range) const;

  // Lets at most one discard go on, and only one that was already waiting when `beforehand` was
  // called. Gives false if there is none.
  bool release_discard(const std::function<void()>& beforehand) const;

 private:
  explicit Userfaultfd(UniqueFd descriptor) : descriptor_(std::move(descriptor)) {}

  template <class Argument>
  SysResult<> ask(uint64_t request, Argument argument) const;
  SysResult<> write_protect(Extent range, uint64_t mode) const;

  UniqueFd descriptor_;
  // No page fault is woken while this is held.
  std::unique_ptr<std::mutex> waking_ = std::make_unique<std::mutex>();
};

}  // namespace devgate::os

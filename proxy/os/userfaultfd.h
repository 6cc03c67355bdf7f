// Makes accesses to another process's memory wait, the kernel's own included.
#pragma once

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <array>

#include "policy/extent.h"
#include "proxy/os/fd.h"

namespace devgate {

// Opens /dev/userfaultfd so that it cannot be opened again, nor its mode changed, through the
// descriptor's link in /proc. It takes root.
SysResult<UniqueFd> open_userfaultfd_device();

class Userfaultfd {
 public:
  static constexpr std::array<uint64_t, 5> kRequests{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_UNREGISTER,
                                                     UFFDIO_WAKE, UFFDIO_WRITEPROTECT};

  // Takes a descriptor that the other process has made, and not used.
  static SysResult<Userfaultfd> from(UniqueFd fresh);

  SysResult<> block_missing_pages(Extent range) const;
  SysResult<> block_writes(Extent range) const;
  // Those who waited try again, on whatever is mapped there by now.
  void unblock(Extent range) const;

 private:
  explicit Userfaultfd(UniqueFd descriptor) : descriptor_(std::move(descriptor)) {}

  template <class Argument>
  SysResult<> ask(uint64_t request, Argument argument) const;

  UniqueFd descriptor_;
};

}  // namespace devgate

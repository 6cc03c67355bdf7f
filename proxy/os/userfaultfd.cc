#include "proxy/os/userfaultfd.h"

#include <sys/mount.h>

#include "proxy/os/files.h"

namespace devgate {
namespace {

uffdio_range range_of(Extent range) { return {range.start, range.length()}; }

}  // namespace

SysResult<UniqueFd> open_userfaultfd_device() {
  const UniqueFd mount =
      TRY(sys_fd(::open_tree(AT_FDCWD, "/dev", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)));
  UniqueFd device = TRY(open_at(mount.get(), "userfaultfd", O_RDONLY));
  mount_attr sealed{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV};
  TRY(sys(::mount_setattr(mount.get(), "", AT_EMPTY_PATH, &sealed, sizeof(sealed))));
  return device;
}

template <class Argument>
SysResult<> Userfaultfd::ask(uint64_t request, Argument argument) const {
  TRY(sys(::ioctl(descriptor_.get(), request, &argument)));
  return {};
}

SysResult<Userfaultfd> Userfaultfd::from(UniqueFd fresh) {
  Userfaultfd made(std::move(fresh));
  TRY(made.ask(UFFDIO_API, uffdio_api{.api = UFFD_API}));
  return made;
}

SysResult<> Userfaultfd::block_missing_pages(Extent range) const {
  return ask(UFFDIO_REGISTER, uffdio_register{range_of(range), UFFDIO_REGISTER_MODE_MISSING});
}

SysResult<> Userfaultfd::block_writes(Extent range) const {
  TRY(ask(UFFDIO_REGISTER, uffdio_register{range_of(range), UFFDIO_REGISTER_MODE_WP}));
  const auto blocked =
      ask(UFFDIO_WRITEPROTECT, uffdio_writeprotect{range_of(range), UFFDIO_WRITEPROTECT_MODE_WP});
  if (!blocked) unblock(range);
  return blocked;
}

// The first two fail if the range has been replaced, and then have nothing to undo.
void Userfaultfd::unblock(Extent range) const {
  std::ignore = ask(UFFDIO_WRITEPROTECT, uffdio_writeprotect{range_of(range), 0});
  std::ignore = ask(UFFDIO_UNREGISTER, range_of(range));
  std::ignore = ask(UFFDIO_WAKE, range_of(range));
}

}  // namespace devgate

#include "proxy/os/userfaultfd.h"

#include <sys/mount.h>
#include <unistd.h>

#include "proxy/os/files.h"
#include "proxy/os/waiting.h"

namespace devgate::os {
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
  TRY(made.ask(UFFDIO_API, uffdio_api{UFFD_API, UFFD_FEATURE_EVENT_REMOVE}));
  return made;
}

SysResult<> Userfaultfd::block_missing_pages(Extent range) const {
  return ask(UFFDIO_REGISTER, uffdio_register{range_of(range), UFFDIO_REGISTER_MODE_MISSING});
}

// This mode blocks nothing until pages are write-protected.
SysResult<> Userfaultfd::report_discards(Extent range) const {
  return ask(UFFDIO_REGISTER, uffdio_register{range_of(range), UFFDIO_REGISTER_MODE_WP});
}

// The kernel gives EAGAIN for as long as any discard waits.
SysResult<> Userfaultfd::write_protect(Extent range, uint64_t mode) const {
  SysResult<> done;
  poll_until(std::chrono::seconds(1), [&] {
    const std::scoped_lock lock(*waking_);
    done = ask(UFFDIO_WRITEPROTECT, uffdio_writeprotect{range_of(range), mode});
    return done != fail(EAGAIN);
  });
  return done;
}

SysResult<> Userfaultfd::block_writes(Extent range) const {
  TRY(report_discards(range));
  const auto blocked = write_protect(range, UFFDIO_WRITEPROTECT_MODE_WP);
  if (!blocked) unblock_writes(range);
  return blocked;
}

void Userfaultfd::unblock_writes(Extent range) const {
  const auto unblocked = write_protect(range, 0);
  if (!unblocked) unregister(range);
  if (unblocked == fail(EAGAIN)) std::ignore = report_discards(range);
}

// UFFDIO_UNREGISTER fails if the range has been replaced, but then there is nothing to undo.
void Userfaultfd::unregister(Extent range) const {
  const std::scoped_lock lock(*waking_);
  std::ignore = ask(UFFDIO_UNREGISTER, range_of(range));
  std::ignore = ask(UFFDIO_WAKE, range_of(range));
}

// Only reading tells a discard from a page fault, and that lets the discard go on. Faults are read
// first, so the message is a fault, which goes on waiting, or a discard from before the poll.
bool Userfaultfd::release_discard(const std::function<void()>& beforehand) const {
  const std::scoped_lock lock(*waking_);
  if (!wait_readable(descriptor(), {}) ||
      ask(UFFDIO_WRITEPROTECT, uffdio_writeprotect{}) != fail(EAGAIN)) {
    return false;
  }
  beforehand();
  uffd_msg message{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it has O_NONBLOCK.
  return ::read(descriptor(), &message, sizeof(message)) > 0;
}

}  // namespace devgate::os

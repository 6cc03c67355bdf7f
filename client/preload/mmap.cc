// Keeps track of mappings with checked parts. An allocator may call these before we have started,
// and looking up libc's would call that allocator, so until then they go to the kernel.
#include <sys/mman.h>

#include <algorithm>

#include "client/preload/checked_mappings.h"
#include "client/preload/faults.h"
#include "client/preload/next.h"
#include "client/preload/own_ring.h"

namespace devgate::preload {
namespace {

uint64_t whole_pages(size_t length) { return (length + kPageSize - 1) & ~(kPageSize - 1); }

void forget(const void* start, size_t length) {
  forget_mappings(address_of(start), address_of(start) + whole_pages(length));
}

// The stand-in's inode if the mapping would have a checked part, else 0.
uint64_t checked_file(int flags, int descriptor, off_t offset, size_t length) {
  if ((flags & (MAP_SHARED | MAP_ANONYMOUS)) != MAP_SHARED) return 0;
  const uint64_t inode = stand_in_inode(descriptor);
  if (inode == 0) return 0;
  const HeldSlot slot = HeldSlot::take_patiently();
  const auto pages =
      static_cast<uint32_t>(std::min<uint64_t>(whole_pages(length) / kPageSize, UINT32_MAX));
  const ring::Header question{.op = ring::Op::kIsChecked,
                              .request = pages,
                              .file = inode,
                              .value = static_cast<uint64_t>(offset)};
  return slot && slot.call(question) == 1 ? inode : 0;
}

void* map(void* at, size_t length, int protection, int flags, int descriptor, off_t offset) {
  if (auto* libc = next::mmap.if_known())
    return libc(at, length, protection, flags, descriptor, offset);
  return std::bit_cast<void*>(
      ::syscall(SYS_mmap, at, length, long{protection}, long{flags}, long{descriptor}, offset));
}

}  // namespace

int own_munmap(void* start, size_t length) DEVGATE_AS("munmap");
int own_munmap(void* start, size_t length) {
  // First, since another thread may be given these addresses at once.
  if (address_of(start) % kPageSize == 0) forget(start, length);
  if (auto* libc = next::munmap.if_known()) return libc(start, length);
  return static_cast<int>(::syscall(SYS_munmap, start, length));
}

void* own_mmap(void* at, size_t length, int protection, int flags, int descriptor, off_t offset)
    DEVGATE_AS("mmap");
void* own_mmap(void* at, size_t length, int protection, int flags, int descriptor, off_t offset) {
  const int errno_before = errno;
  const uint64_t inode = checked_file(flags, descriptor, offset, length);
  const bool checked = inode != 0 && catch_checked_faults();
  if (checked) flags |= ring::kMapChecked;
  void* start = nullptr;
  do {  // a signal can interrupt a trapped call before the worker has it
    errno = errno_before;
    start = map(at, length, protection, flags, descriptor, offset);
  } while (start == MAP_FAILED && errno == EINTR);
  if (start == MAP_FAILED) return start;

  forget(start, length);
  const CheckedMapping mapping{address_of(start), address_of(start) + whole_pages(length),
                               static_cast<uint64_t>(offset), inode};
  if (!checked || remember_mapping(mapping, descriptor)) return start;
  own_munmap(start, length);
  errno = ENOMEM;
  return MAP_FAILED;
}

void* own_mremap(void* old, size_t old_length, size_t length, int flags, void* to)
    DEVGATE_AS("mremap");
void* own_mremap(void* old, size_t old_length, size_t length, int flags, void* to) {
  if ((flags & MREMAP_FIXED) == 0) to = nullptr;  // the caller passed no such argument
  auto* libc = next::mremap.if_known();
  void* start =
      libc != nullptr
          ? libc(old, old_length, length, flags, to)
          : std::bit_cast<void*>(::syscall(SYS_mremap, old, old_length, length, long{flags}, to));
  if (start == MAP_FAILED) return start;
  if (start != old) {
    forget(start, length);
    copy_mapping(address_of(old), address_of(start), whole_pages(length));
    if ((flags & MREMAP_DONTUNMAP) == 0) forget(old, old_length);
  } else if (whole_pages(length) < old_length) {
    forget(pointer_to(address_of(old) + whole_pages(length)), old_length - whole_pages(length));
  }
  return start;
}

}  // namespace devgate::preload

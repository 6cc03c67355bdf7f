// Tracks mappings that have checked parts. An allocator may call these functions before this
// library has started, and looking up libc's would call that allocator. So until then they make raw
// system calls.
#include <sys/mman.h>

#include <algorithm>

#include "client/preload/checked_mappings.h"
#include "client/preload/faults.h"
#include "client/preload/next.h"
#include "client/preload/own_ring.h"
#include "client/preload/proxy_fd.h"

namespace devgate::preload {
namespace {

uint64_t whole_pages(size_t length) { return (length + kPageSize - 1) & ~(kPageSize - 1); }

bool is_tracked(const void* start, size_t length) {
  const auto first = mapping_at_or_after(address_of(start));
  return length > 0 && first && first->start < address_of(start) + whole_pages(length);
}

void forget(const void* start, size_t length) {
  if (!is_tracked(start, length)) return;
  forget_mappings(TableChange(), address_of(start), address_of(start) + whole_pages(length));
}

void* remap(void* old, size_t old_length, size_t length, int flags, void* to) {
  if (auto* libc = next::mremap.if_known()) return libc(old, old_length, length, flags, to);
  return std::bit_cast<void*>(::syscall(SYS_mremap, old, old_length, length, long{flags}, to));
}

// Whether a mapping of the proxy descriptor with this inode would have a checked part.
bool has_checked_part(uint64_t inode, off_t offset, size_t length) {
  const HeldSlot slot = HeldSlot::take_with_retries();
  const auto pages =
      static_cast<uint32_t>(std::min<uint64_t>(whole_pages(length) / kPageSize, UINT32_MAX));
  const ring::Header question{.op = ring::Op::kIsChecked,
                              .request = pages,
                              .file = inode,
                              .value = static_cast<uint64_t>(offset)};
  return slot && slot.call(question) == 1;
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
  // The range is forgotten first, since another thread may get these addresses at once.
  if (address_of(start) % kPageSize == 0) forget(start, length);
  if (auto* libc = next::munmap.if_known()) return libc(start, length);
  return static_cast<int>(::syscall(SYS_munmap, start, length));
}

void* own_mmap(void* at, size_t length, int protection, int flags, int descriptor, off_t offset)
    DEVGATE_AS("mmap");
void* own_mmap(void* at, size_t length, int protection, int flags, int descriptor, off_t offset) {
  const int errno_before = errno;
  flags &= ~kUntrappedMap;
  const bool is_trapped = could_map_device(as_word(flags), as_word(offset));
  // A socket cannot be mapped. But with MAP_FIXED, even a failure removes what was there.
  const bool tries_first = is_trapped && (flags & MAP_FIXED) == 0;
  if (tries_first) {
    void* const start = map(at, length, protection, flags | kUntrappedMap, descriptor, offset);
    if (start != MAP_FAILED) {
      forget(start, length);
      return start;
    }
  }
  const uint64_t inode = is_trapped ? proxy_fd_inode(descriptor) : 0;
  if (tries_first && inode == 0) return MAP_FAILED;
  const bool checked = inode != 0 && (flags & MAP_SHARED) != 0 &&
                       has_checked_part(inode, offset, length) && catch_checked_faults();
  if (checked) flags |= ring::kMapChecked;
  errno = errno_before;
  void* start = map(at, length, protection, flags, descriptor, offset);
  if (start == MAP_FAILED) return start;

  forget(start, length);
  const CheckedMapping mapping{address_of(start), address_of(start) + whole_pages(length),
                               static_cast<uint64_t>(offset), inode};
  if (!checked || remember_mapping(TableChange(), mapping, descriptor)) return start;
  own_munmap(start, length);
  errno = ENOMEM;
  return MAP_FAILED;
}

void* own_mremap(void* old, size_t old_length, size_t length, int flags, void* to)
    DEVGATE_AS("mremap");
void* own_mremap(void* old, size_t old_length, size_t length, int flags, void* to) {
  if ((flags & MREMAP_FIXED) == 0) to = nullptr;  // the caller passed no such argument
  if (!is_tracked(old, old_length)) {
    void* start = remap(old, old_length, length, flags, to);
    if (start != MAP_FAILED) forget(start, length);
    return start;
  }
  // The lock is held across the call, since another thread may get the old addresses at once.
  const TableChange change;
  void* start = remap(old, old_length, length, flags, to);
  if (start == MAP_FAILED) return start;
  const uint64_t from = address_of(old);
  const uint64_t old_end = from + whole_pages(old_length);
  if (start != old) {
    forget_mappings(change, address_of(start), address_of(start) + whole_pages(length));
    copy_mapping(change, from, address_of(start), whole_pages(length));
    if ((flags & MREMAP_DONTUNMAP) == 0) forget_mappings(change, from, old_end);
  } else if (from + whole_pages(length) < old_end) {
    forget_mappings(change, from + whole_pages(length), old_end);
  }
  return start;
}

}  // namespace devgate::preload

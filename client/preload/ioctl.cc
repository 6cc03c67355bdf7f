// Sends ioctls through the ring, and leaves to the seccomp door those that pin memory or may sleep.
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstring>
#include <optional>

#include "client/preload/next.h"
#include "client/preload/own_ring.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

// A bad pointer has to give EFAULT, not a signal.
bool is_usable(uint64_t address, uint64_t size, bool write) {
  const uint64_t first_page = address & ~(kPageSize - 1);
  const uint64_t length = address - first_page + size;
  const uint64_t own_page = address_of(__builtin_frame_address(0)) & ~(kPageSize - 1);
  if (first_page == own_page && length <= kPageSize) return true;
  return ::syscall(SYS_madvise, first_page, length,
                   write ? MADV_POPULATE_WRITE : MADV_POPULATE_READ) == 0;
}

// The parts of one call, as they lie in a slot.
class Parts {
 public:
  explicit Parts(std::byte* data) : data_(data) {}

  uint8_t count() const { return count_; }
  ring::Part asked_for() const { return head_at(length_); }

  // False if the process has no such memory or stand-in, which the seccomp door then reports.
  bool add(ring::Part part) {
    if (part.is_descriptor != 0) {
      part.inode = stand_in_inode(static_cast<int>(part.address));
      if (part.inode == 0) return false;
    } else if (is_usable(part.address, part.length, true)) {
      std::memcpy(at(length_ + sizeof(part)), pointer_to(part.address), part.length);
    } else {
      return false;
    }
    std::memcpy(at(length_), &part, sizeof(part));
    length_ += part.size_in_slot();
    ++count_;
    return true;
  }

  void copy_back() const {
    for (size_t offset = 0; offset < length_; offset += head_at(offset).size_in_slot()) {
      const ring::Part part = head_at(offset);
      if (part.changed_to == 0) continue;
      std::memcpy(pointer_to(part.address + part.changed_from),
                  at(offset + sizeof(part) + part.changed_from),
                  part.changed_to - part.changed_from);
    }
  }

 private:
  void* at(size_t offset) const { return pointer_to(address_of(data_) + offset); }

  ring::Part head_at(size_t offset) const {
    ring::Part part;
    std::memcpy(&part, at(offset), sizeof(part));
    return part;
  }

  std::byte* data_;
  size_t length_ = 0;
  uint8_t count_ = 0;
};

std::optional<int32_t> call_in_parts(const HeldSlot& slot, ring::Header header, uint32_t size) {
  header.op = ring::Op::kIoctlInParts;
  Parts parts(slot.data());
  for (ring::Part part{.address = header.value, .length = size}; parts.add(part);
       part = parts.asked_for()) {
    header.nested = parts.count();
    const int32_t result = slot.call(header);
    if (result == ring::kNeedsTrap) break;
    if (result == ring::kNeedsPart) continue;
    parts.copy_back();
    return result;
  }
  return std::nullopt;
}

// Empty if it is for the seccomp door.
std::optional<int32_t> through_ring(uint64_t inode, uint32_t request, uint64_t argument,
                                    bool& may_sleep) {
  const HeldSlot slot = HeldSlot::take();
  if (!slot) {
    may_sleep = true;
    return std::nullopt;
  }
  const ring::Layout layout = slot.layout(inode, request);
  may_sleep = layout.may_sleep != 0;
  if (layout.route == ring::Route::kTrap) return std::nullopt;
  ring::Header header{.op = ring::Op::kIoctl, .request = request, .file = inode, .value = argument};
  if (layout.route == ring::Route::kInParts) {
    // The ring has one thread, and such a call can take long. Others go round it meanwhile.
    if (slot.long_call().exchange(true, std::memory_order_acquire)) return std::nullopt;
    const std::optional<int32_t> result = call_in_parts(slot, header, layout.size);
    slot.long_call().store(false, std::memory_order_release);
    return result;
  }
  if (layout.copies_in == 0 && layout.copies_out == 0) return slot.call(header);

  if (!is_usable(argument, layout.size, layout.copies_out != 0)) return std::nullopt;
  header.is_buffer = 1;
  header.length = layout.size;
  if (layout.copies_in != 0) std::memcpy(slot.data(), pointer_to(argument), layout.size);
  const int32_t result = slot.call(header);
  if (layout.copies_out != 0 && (result >= 0 || layout.copies_in != 0)) {
    std::memcpy(pointer_to(argument), slot.data(), layout.size);
  }
  return result;
}

}  // namespace

int own_ioctl(int descriptor, unsigned long wide_request, uint64_t argument) DEVGATE_AS("ioctl");
int own_ioctl(int descriptor, unsigned long wide_request, uint64_t argument) {
  const auto request = static_cast<uint32_t>(wide_request);
  bool may_sleep = is_everyday_ioctl_type(_IOC_TYPE(request));
  const int errno_before = errno;
  if (const uint64_t inode = may_sleep ? 0 : stand_in_inode(descriptor); inode != 0) {
    if (const auto result = through_ring(inode, request, argument, may_sleep)) {
      errno = *result < 0 ? -*result : errno_before;
      return *result < 0 ? -1 : *result;
    }
  }
  // A signal can interrupt a trapped call before the worker has it.
  for (;;) {
    errno = errno_before;
    const int result = next::ioctl.get()(descriptor, wide_request, argument);
    if (result != -1 || errno != EINTR || may_sleep) return result;
  }
}

}  // namespace devgate::preload

// Sends ioctls through the ring, and leaves to the seccomp door those that pin memory or may sleep.
#include <sys/ioctl.h>

#include <cstring>
#include <optional>

#include "client/preload/next.h"
#include "client/preload/own_ring.h"
#include "client/preload/parts.h"
#include "client/preload/usable.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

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
  if (layout.plain == 0 && layout.in_parts == 0) return std::nullopt;
  ring::Header header{.op = ring::Op::kIoctl, .request = request, .file = inode, .value = argument};
  if (layout.in_parts != 0) {
    // The ring has one thread, and such a call can take long. Others go round it meanwhile.
    if (slot.long_call().exchange(true, std::memory_order_acquire)) return std::nullopt;
    const std::optional<int32_t> result = call_in_parts(slot, header, layout);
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

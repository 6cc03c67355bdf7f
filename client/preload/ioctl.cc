// Sends ioctls through the ring. Those that pin memory or may sleep go through seccomp instead.
#include <fcntl.h>
#include <sys/ioctl.h>

#include <cstring>
#include <optional>

#include "client/preload/hooks.h"
#include "client/preload/next.h"
#include "client/preload/own_ring.h"
#include "client/preload/parts.h"
#include "client/preload/proxy_fd.h"
#include "client/preload/usable.h"
#include "proto/trapped.h"

namespace devgate::preload {
namespace {

// Returns nothing if the call must go through seccomp. Sets `may_sleep` if it learns the answer.
std::optional<int32_t> through_ring(uint64_t inode, uint32_t request, uint64_t argument,
                                    std::optional<bool>& may_sleep) {
  const HeldSlot slot = HeldSlot::take();
  if (!slot) return std::nullopt;
  const ring::Layout layout = slot.layout(inode, request);
  may_sleep = layout.may_sleep != 0;
  if (layout.plain == 0 && layout.in_parts == 0) return std::nullopt;
  ring::Header header{.op = ring::Op::kIoctl, .request = request, .file = inode, .value = argument};
  if (layout.in_parts != 0) {
    // The ring has one thread, and a call in parts can be slow. Others meanwhile use seccomp.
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

long switch_flag(int descriptor, int flag, uint64_t argument) {
  const long flags = device_flags(descriptor);
  if (flags < 0) return flags;
  if (!is_usable(argument, sizeof(int), false)) return -EFAULT;
  const bool on = *static_cast<const int*>(pointer_to(argument)) != 0;
  return set_device_flags(descriptor, as_word(on ? flags | flag : flags & ~flag));
}

}  // namespace

int own_ioctl(int descriptor, unsigned long wide_request, uint64_t argument) DEVGATE_AS("ioctl");
int own_ioctl(int descriptor, unsigned long wide_request, uint64_t argument) {
  const auto request = static_cast<uint32_t>(wide_request);
  if ((request == FIONBIO || request == FIOASYNC) && is_proxy_fd(descriptor))
    return as_libc_result<int>(
        switch_flag(descriptor, request == FIONBIO ? O_NONBLOCK : O_ASYNC, argument));
  const int errno_before = errno;
  const uint64_t inode =
      is_everyday_ioctl_type(_IOC_TYPE(request)) ? 0 : proxy_fd_inode(descriptor);
  std::optional<bool> may_sleep;
  const auto result = inode == 0 ? std::nullopt : through_ring(inode, request, argument, may_sleep);
  errno = result && *result < 0 ? -*result : errno_before;
  if (result) return *result < 0 ? -1 : *result;
  if (inode == 0 || may_sleep == true) return next::ioctl.get()(descriptor, wide_request, argument);
  // If the call may sleep after all, the worker has it made again with signals unblocked.
  return static_cast<int>(
      call_from_stub({SYS_ioctl, {static_cast<uint64_t>(descriptor), wide_request, argument}}));
}

}  // namespace devgate::preload

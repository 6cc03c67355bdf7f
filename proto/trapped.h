// What the sandbox's filter and the preload library agree on.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cstdint>

namespace devgate {

// Private mappings are trapped from this offset up, if at all, so that loading a library is not.
inline constexpr uint64_t kFirstTrappedPrivateOffset = uint64_t{1} << 32;

// With these, the preload library keeps a call on an ordinary file from being trapped. The kernel
// ignores them. They give nothing away, since a call that is not trapped reaches no driver.
inline constexpr int kUntrappedOpen = 0x10;  // a flag that only other architectures use
inline constexpr int kUntrappedMap = MAP_EXECUTABLE;
inline constexpr uint64_t kUntrappedLock = 0x0065'7461'6776'6564;  // as the sixth argument

// The commands of fcntl that are trapped, as flock is. On a proxy descriptor they would succeed,
// and exclude nobody.
inline constexpr std::array kLockCommands{F_GETLK,     F_SETLK,     F_SETLKW,
                                          F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW};

constexpr bool could_map_device(uint64_t flags, uint64_t offset) {
  return (flags & (MAP_ANONYMOUS | kUntrappedMap)) == 0 &&
         ((flags & MAP_SHARED) != 0 || offset >= kFirstTrappedPrivateOffset);
}

// The kernel's O_LARGEFILE, which glibc defines as zero. Every open sets it, and a socket lacks it.
inline constexpr int kOpenedByPath = 0100000;

// A proxy descriptor is a socket with one of these modes. On the first, every call fails at once
// and poll returns at once, so the preload library notices it at no cost to other files. The second
// is for a profile's `poll`: each event is a message, which the library removes once it is
// reported. Either socket has O_NONBLOCK when its file should, since F_SETFL is not trapped.
inline constexpr mode_t kProxyFdMode = S_ISVTX | 0666;
inline constexpr mode_t kPolledProxyFdMode = S_ISVTX | 0777;
inline constexpr uint8_t kEventMessage = 0xF7;  // no UTF-8 text has this byte

// The library forwards a call that the filter does not trap as
//   ioctl(descriptor, kForwardRequest | NUMBER << 32, A, B, C, &interrupted)
// A, B and C are the call's arguments after the descriptor. The worker sets the byte `interrupted`
// before it lets a signal end the call, so any other EINTR is stray. These calls differ:
//
// - openat (-1; device, inode, flags) names a placeholder node.
// - fstat (-1; device, inode, &Description) does too, or has 0 and a proxy descriptor's inode.
// - read and write have a third argument, which is the socket's flags.
// - ppoll (descriptor; events) does not wait, and returns the events that are ready.
// - epoll_ctl (descriptor; epoll, operation, &event) has the proxy descriptor first.
// - poll (descriptor; epoll, EPOLL_CTL_ADD, &event) is the same, for a set with each file once.
// - sendto (descriptor) puts back an event that a read has taken.
// - close (-1) waits until the driver has seen the closes so far.
inline constexpr uint32_t kForwardRequest = 0x0000DE04;

// What the file behind a proxy descriptor would say of itself.
struct Description {
  struct stat status;          // of a node, only the device, inode, type and number
  std::array<char, 256> link;  // as /proc/PID/fd shows it; for a node, its path
};

// Whether `type` is the type byte of terminal, file, socket, reflink or userfaultfd ioctls, which
// are not trapped. Only the bits in `mask` are compared.
constexpr bool is_everyday_ioctl_type(uint32_t type, uint32_t mask = 0xff) {
  const auto is = [&](uint32_t own) { return (own & mask) == type; };
  return is('T') || is('f') || is(0x89) || is(0x94) || is(0xaa);
}

}  // namespace devgate

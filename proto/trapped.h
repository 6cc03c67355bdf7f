// What the sandbox's filter and the preload library agree on.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <string_view>

namespace devgate {

// Private mappings are trapped from this offset up, if at all, so that loading a library is not.
inline constexpr uint64_t kFirstTrappedPrivateOffset = uint64_t{1} << 32;

constexpr bool could_map_device(uint64_t flags, uint64_t offset) {
  return (flags & MAP_ANONYMOUS) == 0 &&
         ((flags & MAP_SHARED) != 0 || offset >= kFirstTrappedPrivateOffset);
}

// The prefix of a pollable proxy descriptor's abstract address. Each event is a message on that
// socket, which the preload library removes once a poll has reported it.
inline constexpr std::string_view kPolledProxyFd = "devgate-polled-";

// Whether `type` is the type byte of terminal, file, socket, reflink or userfaultfd ioctls, which
// are not trapped. Only the bits in `mask` are compared.
constexpr bool is_everyday_ioctl_type(uint32_t type, uint32_t mask = 0xff) {
  const auto is = [&](uint32_t own) { return (own & mask) == type; };
  return is('T') || is('f') || is(0x89) || is(0x94) || is(0xaa);
}

}  // namespace devgate

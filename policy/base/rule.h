// Rules and refusals, and the built-in rules that apply under every policy.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>

#include "policy/base/result.h"

namespace devgate {

struct Rule {
  std::string_view id;
  std::string_view reason;
  int error = EPERM;
  uint32_t status = 0;  // reported in place of `error`, by an ioctl that has a status field
  bool quiet = false;   // programs expect this refusal, so it is recorded but not printed

  constexpr Rule with(int other_error) const { return {id, reason, other_error, status, quiet}; }
};

struct Refusal {
  Rule rule;
  std::string detail;  // the offending value
};

template <class T = void>
using Checked = tl::expected<T, Refusal>;

inline tl::unexpected<Refusal> refuse(Rule rule, std::string detail) {
  return tl::unexpected(Refusal{rule, std::move(detail)});
}

// A policy's rule ids contain no dot, so they cannot clash with the built-in ids.
namespace rules {
inline constexpr Rule kGranted{"gate.granted", "The device is granted to this sandbox."};
inline constexpr Rule kNotGranted{"gate.not-granted", "No granted device has this node.", ENOENT};
inline constexpr Rule kUnknownIoctl{"gate.unknown-ioctl",
                                    "The profile does not describe this request.", ENOTTY};
inline constexpr Rule kNotAllowed{"gate.not-allowed", "No rule of the policy allows this request."};
inline constexpr Rule kNoWindow{"gate.no-window", "No window of the policy covers these offsets."};
inline constexpr Rule kNoIo{"gate.no-io",
                            "The profile describes no read or write of these offsets.", EINVAL};
inline constexpr Rule kNotDirect{"gate.not-direct",
                                 "These offsets can be read or written, but not mapped."};
inline constexpr Rule kReadOnly{"gate.read-only", "The window is read-only."};
inline constexpr Rule kUndecodable{"gate.undecodable",
                                   "This instruction cannot be used on a checked mapping."};
inline constexpr Rule kOpenMode{"gate.open-mode", "The descriptor was not opened for this.", EBADF};
inline constexpr Rule kOpenExclusive{
    "gate.open-exclusive", "While a file is open with O_EXCL, no other can be.", EAGAIN, 0, true};
inline constexpr Rule kOwner{"gate.owner", "Only the process that owns the device may do this."};
inline constexpr Rule kMalformed{"gate.malformed", "The request is malformed.", EINVAL};
inline constexpr Rule kBadAddress{"gate.bad-address", "The caller has no such memory.", EFAULT};
inline constexpr Rule kBadDescriptor{"gate.bad-descriptor",
                                     "The descriptor is closed or of the wrong kind.", EBADF};
inline constexpr Rule kOtherDevice{"gate.other-device",
                                   "The name is not that of the granted device.", ENODEV};
inline constexpr Rule kNotMapped{"gate.not-mapped", "Part of the range is not mapped.", ENOENT};
inline constexpr Rule kPinnedTwice{"gate.pinned-twice", "This range is pinned already.", EEXIST};
inline constexpr Rule kUnavailable{"gate.unavailable", "The worker could not carry this out.",
                                   ENOMEM};
inline constexpr Rule kPinnedBytes{"quota.pinned-bytes", "The quota on DMA memory is used up.",
                                   ENOMEM};
inline constexpr Rule kMappings{"quota.mappings", "The quota on DMA mappings is used up.", ENOSPC};
inline constexpr Rule kDescriptors{"quota.descriptors", "The quota on descriptors is used up.",
                                   EMFILE};
inline constexpr Rule kExecutors{"quota.executors",
                                 "The quota on processes that use the driver is used up.", ENOMEM};
inline constexpr Rule kOtherProcess{
    "gate.other-process", "The descriptor works only in the process that opened it.", EBADF};

}  // namespace rules

}  // namespace devgate

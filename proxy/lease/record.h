// What is remembered of a device between leases, and across reboots, and what is noted of those who
// share it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "policy/result.h"

namespace devgate {

// They shared it. No tenant can have this name, so to each it is another's.
inline constexpr std::string_view kSeveralTenants = "(several)";

// Whatever is attached when a lease ends counts as its tenant's.
inline constexpr std::string_view kAnyAttachment = "(any)";

struct DeviceRecord {
  enum class Condition : uint8_t { kClean, kDirty, kQuarantined };

  Condition condition = Condition::kDirty;  // so is a device of which nothing is known
  std::string instance;                     // the Device::instance that the condition is of
  std::string tenant;                       // the last to have it, or kSeveralTenants
  std::string reason;                       // for a quarantine
  uint32_t attempts = 0;                    // hand-overs that were started and never finished
  std::string profile;                      // whose hand-over the condition is about
  bool reaches_links = false;  // until its hand-over, it may run code that can reach linked chips
  bool uncleared = false;      // a tenant may have left data that no hand-over clears
  std::string attachment;      // the attachment_of the file that the tenant left, or kAnyAttachment
};

// Sandboxes share a device only if they agree on all of this.
struct SharingTerms {
  uint32_t seats = 1;
  std::string profile;
  std::string instance;
  bool operator==(const SharingTerms&) const = default;
};

struct SeatRecord {
  std::string sandbox;
  SharingTerms terms;
};

// What an operator has asked for: a drain, or a quarantine that has yet to be entered.
struct Mark {
  std::string reason;
};

std::string encode(const Mark& mark);
std::string encode(const DeviceRecord& record);
std::string encode(const SeatRecord& record);
Result<Mark> decode_mark(std::string_view text);
Result<DeviceRecord> decode_device_record(std::string_view text);
Result<SeatRecord> decode_seat_record(std::string_view text);

}  // namespace devgate

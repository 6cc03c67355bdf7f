// The ledger's stored records: a device's condition between leases and across reboots, and the
// seats of the sandboxes that share it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "policy/base/result.h"

namespace devgate::lease {

// The tenant of a device that tenants have shared. No tenant has this name, so all differ from it.
inline constexpr std::string_view kSeveralTenants = "(several)";

// With this value, whatever file is attached when the lease ends counts as the tenant's.
inline constexpr std::string_view kAnyAttachment = "(any)";

struct DeviceRecord {
  enum class Condition : uint8_t { kClean, kDirty, kQuarantined };

  Condition condition = Condition::kDirty;  // an unknown device is dirty too
  std::string instance;                     // the Device::instance that `condition` applies to
  std::string tenant;                       // the last to have it, or kSeveralTenants
  std::string reason;                       // for a quarantine
  uint32_t attempts = 0;                    // hand-overs that were started and never finished
  std::string profile;                      // the profile whose hand-over `condition` refers to
  bool reaches_links = false;  // until its hand-over, it may run code that can reach linked chips
  bool uncleared = false;      // a tenant may have left data that no hand-over clears
  std::string attachment;      // the attachment_of the file that the tenant left, or kAnyAttachment
};

// Sandboxes share a device only if they agree on all of this.
struct SharingKey {
  uint32_t seats = 1;
  std::string profile;
  std::string instance;
  bool operator==(const SharingKey&) const = default;
};

struct SeatRecord {
  std::string sandbox;
  SharingKey key;
};

// A drain that an operator has asked for, or a quarantine that is not in the device's record yet.
struct AdminFlag {
  std::string reason;
};

std::string encode(const AdminFlag& flag);
std::string encode(const DeviceRecord& record);
std::string encode(const SeatRecord& record);
Result<AdminFlag> decode_admin_flag(std::string_view text);
Result<DeviceRecord> decode_device_record(std::string_view text);
Result<SeatRecord> decode_seat_record(std::string_view text);

}  // namespace devgate::lease

// Whether a tenant may have a device now, later or not at all. This file makes no system calls.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "policy/rules/policy.h"
#include "proxy/broker/lease/ledger.h"

namespace devgate::lease {

// A holder that was killed a moment ago still looks alive, until its supervisor has noticed.
inline constexpr std::chrono::milliseconds kExitDetectionTime{200};

struct LeaseBlocker {
  std::string cause;
  std::chrono::milliseconds retry_for{};  // for how long it is worth trying again
};

std::optional<LeaseBlocker> own_blocker(const DeviceSnapshot& snapshot,
                                        const policy::Policy& policy, const std::string& tenant);

// Whether the device is idle, and must be emptied of another tenant's backing file first.
bool needs_emptying(const DeviceSnapshot& snapshot, const policy::Policy& policy,
                    const std::string& tenant);

inline SharingKey sharing_key(const drivers::Device& device, const policy::Policy& policy) {
  return {policy.lease.seats, device.profile, device.instance};
}

// Whether a lease under `policy` would be one beside others that are there now.
inline bool would_join(const DeviceSnapshot& snapshot, const policy::Policy& policy) {
  return policy.lease.seats > 1 && snapshot.state == DeviceState::kLeased &&
         !snapshot.seats.empty();
}

// In place of `own_blocker`, for such a lease.
std::optional<LeaseBlocker> sharing_blocker(const drivers::Device& device,
                                            const DeviceSnapshot& snapshot,
                                            const policy::Policy& policy,
                                            const std::string& tenant);

// What a device called `name`, which may be able to reach the wanted one, puts in the way.
std::optional<LeaseBlocker> linked_blocker(const std::string& name, const DeviceSnapshot& snapshot,
                                           const policy::Policy& policy, const std::string& tenant);

// What is going on, such as "hand-over, step 2 of 6: open group". Empty if nothing is.
std::string describe_activity(const DeviceSnapshot& snapshot);

}  // namespace devgate::lease

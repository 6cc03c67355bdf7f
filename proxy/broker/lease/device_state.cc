#include "proxy/broker/lease/device_state.h"

#include <algorithm>

namespace devgate::lease {
namespace {

void set_quarantined(DeviceRecord& record, const std::string& reason) {
  record.condition = DeviceRecord::Condition::kQuarantined;
  record.reason = reason;
}

// A later function's record has an instance only if that function was last used on its own.
void merge_function(DeviceRecord& whole, const DeviceRecord& part) {
  using enum DeviceRecord::Condition;
  if (part.condition == kQuarantined && whole.condition != kQuarantined)
    set_quarantined(whole, part.reason);
  if (!part.instance.empty() && whole.condition == kClean) whole.condition = kDirty;
  if (!part.tenant.empty() && part.tenant != whole.tenant)
    whole.tenant = whole.tenant.empty() ? part.tenant : kSeveralTenants;
  whole.reaches_links |= part.reaches_links;
  whole.uncleared |= part.uncleared;
}

bool needs_hand_over(const DeviceRecord& record, const DeviceFacts& facts) {
  const bool clean = record.condition == DeviceRecord::Condition::kClean;
  // A profile with no hand-over can still owe the one of the profile that was used last.
  if (!facts.has_hand_over) return !clean && !record.profile.empty();
  // After a reboot, or with another driver or card, the record says nothing of the device. Another
  // profile may have more steps.
  return !clean || record.instance != facts.instance || record.profile != facts.profile;
}

}  // namespace

DeviceSnapshot state_of(const DeviceFacts& facts) {
  DeviceSnapshot snapshot{.record = facts.record, .seats = facts.seats, .drained = facts.drained};
  DeviceRecord& record = snapshot.record;
  for (const DeviceRecord& part : facts.later_functions) merge_function(record, part);

  if (!facts.seats.empty()) {
    for (const Seat& seat : facts.seats)
      snapshot.holder += (snapshot.holder.empty() ? "" : ",") + seat.record.sandbox;
    const bool ending = std::ranges::all_of(facts.seats, &Seat::ending);
    snapshot.state = ending ? DeviceState::kReleasing : DeviceState::kLeased;
  } else if (!facts.in_use) {
    snapshot.state = needs_hand_over(record, facts) ? DeviceState::kDirty : DeviceState::kFree;
  } else if (facts.step) {
    snapshot.state = DeviceState::kHandingOver;
    snapshot.step = *facts.step;
    snapshot.elapsed = facts.step_age;
  } else {
    snapshot.holder = facts.last_holder;
    // A lease locks its device's later functions, but notes no holder and raises no flag on them.
    const bool live = facts.live || facts.last_holder.empty();
    snapshot.state = live ? DeviceState::kLeased : DeviceState::kReleasing;
  }

  // A sharer's request keeps newcomers out at once. A sole holder's counts when the holder has
  // gone.
  if (!facts.quarantine_request.empty() && (!facts.in_use || !facts.seats.empty()))
    set_quarantined(record, facts.quarantine_request);
  if (facts.admin_quarantine) set_quarantined(record, *facts.admin_quarantine);
  if (record.condition == DeviceRecord::Condition::kQuarantined &&
      snapshot.state != DeviceState::kLeased) {
    snapshot.state = DeviceState::kQuarantined;
  }
  return snapshot;
}

}  // namespace devgate::lease

#include "proxy/broker/lease/blocker.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/hand_over.h"

namespace devgate::lease {
namespace {

bool is_anothers(const DeviceSnapshot& snapshot, const std::string& tenant) {
  return !snapshot.record.tenant.empty() && snapshot.record.tenant != tenant;
}

// What is left in memory depends on the earlier tenants' policies, and not on the next tenant's.
bool may_change_tenant(const DeviceRecord& record, const policy::Policy& policy) {
  const policy::HandOver::Memory memory = policy.profile.hand_over.memory;
  return memory == policy::HandOver::Memory::kNone ||
         (memory == policy::HandOver::Memory::kCleared && !record.uncleared) ||
         policy.lease.accept_uncleared_memory;
}

// A policy that can write more than the hand-over clears can also reach the linked chips.
bool shares_uncleared_memory(const DeviceRecord& theirs, const policy::Policy& ours) {
  return ours.profile.hand_over.memory == policy::HandOver::Memory::kCleared &&
         !ours.lease.accept_uncleared_memory &&
         (theirs.uncleared || !drivers::uncleared_permission(ours).empty());
}

std::string how_to_change_tenant(const policy::Policy& policy) {
  return fmt::format(
      "nothing proves that a hand-over clears {}; an operator can accept that once with `devgate "
      "reset --new-tenant`, or always with {}.lease.accept_uncleared_memory",
      policy.profile.hand_over.memory == policy::HandOver::Memory::kCleared
          ? "all that earlier policies let tenants write"
          : "its memory",
      policy.profile.name);
}

std::string in_use_by(const DeviceSnapshot& snapshot) {
  if (snapshot.seats.size() > 1) return "in use by other sandboxes, " + snapshot.holder;
  return "in use by another sandbox" + (snapshot.holder.empty() ? "" : ", " + snapshot.holder);
}

std::string difference(const SharingKey& theirs, const SharingKey& ours) {
  if (theirs.profile != ours.profile) return "under another profile";
  if (theirs.instance != ours.instance) return "since before its driver was bound again";
  return fmt::format("with {}.lease.seats = {}, not {}", ours.profile, theirs.seats, ours.seats);
}

}  // namespace

std::string describe_activity(const DeviceSnapshot& snapshot) {
  switch (snapshot.state) {
    case DeviceState::kReleasing:
      if (snapshot.seats.size() > 1) return fmt::format("sandboxes {} are ending", snapshot.holder);
      return fmt::format("sandbox {} is ending", snapshot.holder);
    case DeviceState::kDirty:
      return "its hand-over has yet to run";
    case DeviceState::kHandingOver:
      return "hand-over, " + snapshot.step;
    case DeviceState::kQuarantined:
      return snapshot.record.reason;
    default:
      return "";
  }
}

std::optional<LeaseBlocker> own_blocker(const DeviceSnapshot& snapshot,
                                        const policy::Policy& policy, const std::string& tenant) {
  if (snapshot.state == DeviceState::kLeased)
    return LeaseBlocker{in_use_by(snapshot), kExitDetectionTime};
  if (snapshot.state == DeviceState::kQuarantined) {
    return LeaseBlocker{
        fmt::format("quarantined, as {}; an operator can retry its hand-over with `devgate reset`",
                    snapshot.record.reason)};
  }
  if (is_anothers(snapshot, tenant) && !may_change_tenant(snapshot.record, policy)) {
    return LeaseBlocker{fmt::format("tenant {} had it last, and {}", snapshot.record.tenant,
                                    how_to_change_tenant(policy))};
  }
  if (snapshot.in_transit())
    return LeaseBlocker{describe_activity(snapshot), policy.lease.wait_time};
  if (needs_emptying(snapshot, policy, tenant))
    return LeaseBlocker{"the last tenant's file has yet to be detached", policy.lease.wait_time};
  return std::nullopt;
}

bool needs_emptying(const DeviceSnapshot& snapshot, const policy::Policy& policy,
                    const std::string& tenant) {
  return drivers::has_backing_file(policy.profile) && is_anothers(snapshot, tenant) &&
         (snapshot.state == DeviceState::kFree || snapshot.state == DeviceState::kDirty);
}

std::optional<LeaseBlocker> sharing_blocker(const drivers::Device& device,
                                            const DeviceSnapshot& snapshot,
                                            const policy::Policy& policy,
                                            const std::string& tenant) {
  const auto refusal = [&](const std::string& why) {
    return LeaseBlocker{fmt::format("{}, {}", in_use_by(snapshot), why), kExitDetectionTime};
  };
  if (snapshot.record.condition == DeviceRecord::Condition::kQuarantined) {
    return refusal("and then quarantined, as " + snapshot.record.reason);
  }
  const SharingKey key = sharing_key(device, policy);
  for (const Seat& seat : snapshot.seats) {
    if (seat.record.key != key) return refusal(difference(seat.record.key, key));
  }
  // No hand-over comes between them, so it is no help if that would clear the memory.
  if (is_anothers(snapshot, tenant) &&
      policy.profile.hand_over.memory != policy::HandOver::Memory::kNone &&
      !policy.lease.accept_uncleared_memory) {
    return refusal(fmt::format(
        "for tenant {}, and nothing proves that memory is cleared between sandboxes that share it; "
        "an operator can accept that with {}.lease.accept_uncleared_memory",
        snapshot.record.tenant, policy.profile.name));
  }
  if (snapshot.lowest_free_seat() < key.seats) return std::nullopt;
  const auto leaver = std::ranges::find_if(snapshot.seats, &Seat::ending);
  if (leaver == snapshot.seats.end()) return refusal(fmt::format("in all {} seats", key.seats));
  return LeaseBlocker{fmt::format("sandbox {} is ending", leaver->record.sandbox),
                      policy.lease.wait_time};
}

std::optional<LeaseBlocker> linked_blocker(const std::string& name, const DeviceSnapshot& snapshot,
                                           const policy::Policy& policy,
                                           const std::string& tenant) {
  const bool must_part = (snapshot.record.reaches_links && snapshot.state != DeviceState::kFree) ||
                         shares_uncleared_memory(snapshot.record, policy);
  if (!is_anothers(snapshot, tenant) || (policy.lease.may_split() && !must_part))
    return std::nullopt;
  const std::string link = "it may be linked to " + name;
  if (snapshot.state == DeviceState::kLeased || snapshot.state == DeviceState::kQuarantined) {
    const bool leased = snapshot.state == DeviceState::kLeased;
    std::string cause = fmt::format("{}, which tenant {} {}", link, snapshot.record.tenant,
                                    leased ? "holds" : "left in quarantine");
    if (!must_part && !policy.lease.linked_groups && !policy.lease.whole_groups) {
      cause += fmt::format(
          ", and nothing proves that linked chips are isolated; an operator can accept that with "
          "{}.lease.accept_split_links",
          policy.profile.name);
    }
    return LeaseBlocker{cause, leased ? kExitDetectionTime : std::chrono::milliseconds()};
  }
  auto blocker = own_blocker(snapshot, policy, tenant);
  if (blocker) blocker->cause = link + ": " + blocker->cause;
  return blocker;
}

}  // namespace devgate::lease

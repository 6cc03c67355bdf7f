#include "proxy/lease/obstacle.h"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/hand_over.h"

namespace devgate {
namespace {

bool is_anothers(const Standing& standing, const std::string& tenant) {
  return !standing.record.tenant.empty() && standing.record.tenant != tenant;
}

// What is left in memory depends on the earlier tenants' policies, and not on the next tenant's.
bool may_change_tenant(const DeviceRecord& record, const Policy& policy) {
  const HandOver::Memory memory = policy.profile.hand_over.memory;
  return memory == HandOver::Memory::kNone ||
         (memory == HandOver::Memory::kCleared && !record.uncleared) ||
         policy.lease.accept_uncleared_memory;
}

// A policy that can write more than the hand-over clears can also reach the linked chips.
bool shares_uncleared_memory(const DeviceRecord& theirs, const Policy& ours) {
  return ours.profile.hand_over.memory == HandOver::Memory::kCleared &&
         !ours.lease.accept_uncleared_memory &&
         (theirs.uncleared || !uncleared_permission(ours).empty());
}

std::string how_to_change_tenant(const Policy& policy) {
  return fmt::format(
      "nothing proves that a hand-over clears {}; accept that once with `devgate reset "
      "--new-tenant`, or always with {}.lease.accept_uncleared_memory",
      policy.profile.hand_over.memory == HandOver::Memory::kCleared
          ? "all that earlier policies let tenants write"
          : "its memory",
      policy.profile.name);
}

std::string in_use_by(const Standing& standing) {
  if (standing.seats.size() > 1) return "in use by other sandboxes, " + standing.holder;
  return "in use by another sandbox" + (standing.holder.empty() ? "" : ", " + standing.holder);
}

std::string difference(const SharingTerms& theirs, const SharingTerms& ours) {
  if (theirs.profile != ours.profile) return "under another profile";
  if (theirs.instance != ours.instance) return "since before its driver was bound again";
  return fmt::format("with {}.lease.seats = {}, not {}", ours.profile, theirs.seats, ours.seats);
}

}  // namespace

std::string describe_activity(const Standing& standing) {
  switch (standing.state) {
    case DeviceState::kReleasing:
      if (standing.seats.size() > 1) return fmt::format("sandboxes {} are ending", standing.holder);
      return fmt::format("sandbox {} is ending", standing.holder);
    case DeviceState::kDirty:
      return "its hand-over has yet to run";
    case DeviceState::kHandingOver:
      return "hand-over, " + standing.step;
    case DeviceState::kQuarantined:
      return standing.record.reason;
    default:
      return "";
  }
}

std::optional<Obstacle> own_obstacle(const Standing& standing, const Policy& policy,
                                     const std::string& tenant) {
  if (standing.state == DeviceState::kLeased) return Obstacle{in_use_by(standing), kNoticingTime};
  if (standing.state == DeviceState::kQuarantined) {
    return Obstacle{fmt::format("quarantined, as {}; `devgate reset` tries its hand-over again",
                                standing.record.reason)};
  }
  if (is_anothers(standing, tenant) && !may_change_tenant(standing.record, policy)) {
    return Obstacle{fmt::format("tenant {} had it last, and {}", standing.record.tenant,
                                how_to_change_tenant(policy))};
  }
  if (standing.in_transit()) return Obstacle{describe_activity(standing), policy.lease.wait_time};
  if (needs_emptying(standing, policy, tenant))
    return Obstacle{"it has yet to be emptied", policy.lease.wait_time};
  return std::nullopt;
}

bool needs_emptying(const Standing& standing, const Policy& policy, const std::string& tenant) {
  return has_backing_file(policy.profile) && is_anothers(standing, tenant) &&
         (standing.state == DeviceState::kFree || standing.state == DeviceState::kDirty);
}

std::optional<Obstacle> obstacle_to_joining(const Device& device, const Standing& standing,
                                            const Policy& policy, const std::string& tenant) {
  const auto refusal = [&](const std::string& why) {
    return Obstacle{fmt::format("{}, {}", in_use_by(standing), why), kNoticingTime};
  };
  if (standing.record.condition == DeviceRecord::Condition::kQuarantined) {
    return refusal("and then quarantined, as " + standing.record.reason);
  }
  const SharingTerms terms = sharing_terms(device, policy);
  for (const Seat& seat : standing.seats) {
    if (seat.record.terms != terms) return refusal(difference(seat.record.terms, terms));
  }
  // No hand-over comes between them, so it is no help if that would clear the memory.
  if (is_anothers(standing, tenant) && policy.profile.hand_over.memory != HandOver::Memory::kNone &&
      !policy.lease.accept_uncleared_memory) {
    return refusal(fmt::format(
        "for tenant {}, and nothing proves that memory is cleared between sandboxes that share it; "
        "accept that with {}.lease.accept_uncleared_memory",
        standing.record.tenant, policy.profile.name));
  }
  if (standing.lowest_free_seat() < terms.seats) return std::nullopt;
  const auto leaver = std::ranges::find_if(standing.seats, &Seat::ending);
  if (leaver == standing.seats.end()) return refusal(fmt::format("in all {} seats", terms.seats));
  return Obstacle{fmt::format("sandbox {} is ending", leaver->record.sandbox),
                  policy.lease.wait_time};
}

std::optional<Obstacle> linked_obstacle(const std::string& name, const Standing& standing,
                                        const Policy& policy, const std::string& tenant) {
  const bool must_part = (standing.record.reaches_links && standing.state != DeviceState::kFree) ||
                         shares_uncleared_memory(standing.record, policy);
  if (!is_anothers(standing, tenant) || (policy.lease.may_split() && !must_part))
    return std::nullopt;
  const std::string link = "it may be linked to " + name;
  if (standing.state == DeviceState::kLeased || standing.state == DeviceState::kQuarantined) {
    const bool leased = standing.state == DeviceState::kLeased;
    std::string cause = fmt::format("{}, which tenant {} {}", link, standing.record.tenant,
                                    leased ? "holds" : "left in quarantine");
    if (!must_part && !policy.lease.linked_groups && !policy.lease.whole_groups) {
      cause += fmt::format(
          ", and nothing proves that linked chips are isolated; accept that with "
          "{}.lease.accept_split_links",
          policy.profile.name);
    }
    return Obstacle{cause, leased ? kNoticingTime : std::chrono::milliseconds()};
  }
  auto obstacle = own_obstacle(standing, policy, tenant);
  if (obstacle) obstacle->cause = link + ": " + obstacle->cause;
  return obstacle;
}

}  // namespace devgate

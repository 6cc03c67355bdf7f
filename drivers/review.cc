#include "drivers/review.h"

#include "drivers/family_parts.h"
#include "drivers/hand_over.h"

namespace devgate::review {
namespace {

std::unique_ptr<GuardReview> review_of(const policy::Profile& profile) {
  const auto part = drivers::part_for<&drivers::Family::make_review>(profile);
  return part == nullptr ? std::make_unique<GuardReview>() : part(profile);
}

}  // namespace

std::vector<Widening> widenings_between(const policy::Policy& before, const policy::Policy& after) {
  std::vector<Widening> widenings = widenings_in_tables(before, after);
  review_of(after.profile)->add_widenings(before, after, widenings);
  for (Widening& widening : widenings) {
    if (widening.origin == nullptr) widening.origin = origin_of(after, widening.was_refused_by.id);
  }
  for (Widening& widening : widenings_in_lease(before, after))
    widenings.push_back(std::move(widening));
  return widenings;
}

std::vector<Finding> findings_in(const policy::Policy& policy) {
  std::vector<Finding> findings = findings_in_tables(policy);
  review_of(policy.profile)->add_findings(policy, findings);
  if (const std::string permission = drivers::uncleared_permission(policy); !permission.empty()) {
    findings.push_back({&kUncleared, nullptr,
                        "no hand-over clears what is left by " + permission +
                            (policy.lease.accept_uncleared_memory
                                 ? ", and lease.accept_uncleared_memory lets the next tenant in"
                                 : ", so a change of tenant needs lease.accept_uncleared_memory")});
  }
  return findings;
}

bool amend(const policy::Policy& policy, const Attempt& attempt, const Refusal& refusal,
           Draft& draft) {
  const std::string_view id = refusal.rule.id;
  if (!depends_on_policy(id)) return false;
  const auto declared = policy.origins.rules.find(id);
  const bool is_guard_rule =
      declared != policy.origins.rules.end() && declared->second.kind == "guard";
  if (!is_guard_rule && !id.starts_with("guard."))
    return amend_tables(policy, attempt, refusal, draft);
  const std::unique_ptr<GuardReview> guard_review = review_of(policy.profile);
  if (guard_review->amend(policy, refusal, draft)) return true;
  const auto is_it = [&](const policy::GuardRule& rule) { return rule.rule.id == id; };
  const auto rule = std::ranges::find_if(policy.guard_rules, is_it);
  if (rule == policy.guard_rules.end() || !guard_review->can_remove(*rule)) return false;
  draft.remove(policy, id);
  return true;
}

std::vector<std::string_view> guard_permissions(const policy::Policy& policy) {
  return review_of(policy.profile)->permissions(policy);
}

}  // namespace devgate::review

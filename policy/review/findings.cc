#include "policy/review/findings.h"

#include <fmt/core.h>

#include <map>
#include <set>

#include "policy/review/coverage.h"
#include "policy/review/field_search.h"
#include "policy/review/widenings.h"
#include "policy/review/words.h"

namespace devgate::review {
namespace {

using Findings = std::vector<Finding>;

// A rule that names several ioctls counts as used if it affects any one of them.
class Uses {
 public:
  void note(std::string_view id, bool is_of_use, const std::string& why_not) {
    if (is_of_use) useful_.insert(id);
    reasons_.emplace(id, why_not);
  }

  void report(const policy::Policy& policy, Findings& findings) const {
    for (const auto& [id, declared] : policy.origins.rules) {
      if (useful_.contains(id) || !reasons_.contains(id)) continue;
      findings.push_back({&kNeverMatches, declared.table,
                          fmt::format("rule '{}' never matches: {}", id, reasons_.at(id))});
    }
  }

 private:
  std::set<std::string_view> useful_;
  std::map<std::string_view, std::string> reasons_;
};

void note_uses(const policy::Policy& policy, const policy::Ioctl& ioctl, Uses& uses) {
  const policy::IoctlRules& rules = policy.ioctls[ioctl.index];
  const Checked<Rule> verdict = policy.decide_request(ioctl);
  const std::string closed =
      verdict ? "" : fmt::format("{} is refused by '{}'", ioctl.name, verdict.error().rule.id);
  for (const size_t rate : rules.rates)
    uses.note(policy.rates[rate].rule.id, verdict.has_value(), closed);
  const std::span<const policy::FieldCheck> checks = rules.checks;
  for (size_t index = 0; index < checks.size(); ++index) {
    const policy::FieldCheck& check = checks[index];
    uses.note(check.rule.id,
              verdict && find_argument(ioctl, checks.first(index), &check).may_exist(),
              verdict ? fmt::format("in every {} that passes the rules before it, {}", ioctl.name,
                                    in_words(check))
                      : closed);
  }
  if (rules.allowed_by) uses.note(rules.allowed_by->id, verdict.has_value(), closed);
}

void find_contradictions(const policy::Policy& policy, const policy::Ioctl& ioctl,
                         Findings& findings) {
  const Checked<Rule> allowed_by = policy.decide_request(ioctl);
  const std::span<const policy::FieldCheck> checks = policy.ioctls[ioctl.index].checks;
  for (size_t count = 1; allowed_by && count <= checks.size(); ++count) {
    if (find_argument(ioctl, checks.first(count), nullptr).may_exist()) continue;
    const std::string_view id = checks[count - 1].rule.id;
    findings.push_back({&kNeverMatches, origin_of(policy, id),
                        fmt::format("no {} passes both '{}' and the rules before it, so '{}' "
                                    "never allows one",
                                    ioctl.name, id, allowed_by->id)});
    return;
  }
}

void find_idle_rules(const policy::Policy& policy, Findings& findings) {
  Uses uses;
  for (const policy::Ioctl& ioctl : policy.profile.ioctls) {
    note_uses(policy, ioctl, uses);
    find_contradictions(policy, ioctl, findings);
  }
  for (const auto& [id, declared] : policy.origins.rules) {
    if (declared.kind == "window") uses.note(id, false, "other windows deny all of its offsets");
  }
  for (const policy::WindowTable& table : policy.windows) {
    for (const policy::Window& window : table.all()) uses.note(window.rule.id, true, "");
  }
  uses.report(policy, findings);
}

void find_missing_quotas(const policy::Policy& policy, Findings& findings) {
  const auto pins = [&](const policy::Ioctl& ioctl) {
    return (ioctl.dma_map || ioctl.pin) && policy.ioctls[ioctl.index].reachable();
  };
  const bool pins_memory = std::ranges::any_of(policy.profile.ioctls, pins);
  const Value* some_rule =
      policy.origins.rules.empty() ? nullptr : policy.origins.rules.begin()->second.table;
  for (const std::string_view key : policy::quota_keys(policy.profile)) {
    const bool is_needed = pins_memory || (key != "pinned_bytes" && key != "mappings");
    if (!is_needed || policy.origins.quotas.contains(key)) continue;
    findings.push_back({&kMissingQuota, some_rule,
                        fmt::format("quota.{} is not stated, so every request that needs any is "
                                    "refused",
                                    key)});
  }
}

// Where no guard checks what is written, "checked" only keeps the pages from being mapped.
void find_writes_past_mmap(const policy::Policy& policy, size_t index, Findings& findings) {
  const policy::Region& region = policy.profile.regions[index];
  if (region.io == policy::Region::Io::kGuard || region.io == policy::Region::Io::kLent) return;
  if (coverage_of(policy, index).direct == 0) return;
  std::set<std::string_view> reported;
  for (const policy::Window& window : windows_of(policy, index)) {
    if (window.mode != policy::Mode::kChecked || !window.access.write ||
        window.offsets.length() < kPageSize || !reported.insert(window.rule.id).second) {
      continue;
    }
    const Extent first{window.offsets.start, window.offsets.start + 4};
    findings.push_back(
        {&kPastMmap, origin_of(policy, window.rule.id),
         fmt::format("window '{}' keeps whole pages of {} from being mapped, but "
                     "lets any value be written to them, as by `{}`",
                     window.rule.id, region.name, format_request("write", region, first))});
  }
}

}  // namespace

Findings findings_in_tables(const policy::Policy& policy) {
  Findings findings;
  find_idle_rules(policy, findings);
  find_missing_quotas(policy, findings);
  for (size_t region = 0; region < policy.profile.regions.size(); ++region)
    find_writes_past_mmap(policy, region, findings);
  return findings;
}

}  // namespace devgate::review
